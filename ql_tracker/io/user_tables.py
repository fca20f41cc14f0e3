"""CSV files as people save them: any separator, decimal commas, letter case, titles and blanks."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ql_tracker.errors import InputError

_SEPARATORS = ",;\t| "


class Row(NamedTuple):
    """One line's cells, by canonical column name."""

    location: str
    """The file and line, for error messages."""
    cells: dict[str, str]

    def parse_number(self, column: str) -> float:
        """Return a cell as a finite number, with a decimal point or a decimal comma."""
        text = self.cells[column]
        try:
            number = float(text.replace("−", "-").replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f"{self.location}: {column} must be a number, not {text!r}")
        return number


def read_rows(
    path: Path, column_sets: Sequence[Sequence[str]], aliases: Mapping[str, str] | None = None
) -> list[Row]:
    """Return the rows below the first line that has every column of one of `column_sets`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in line]) for line in reader]
        except csv.Error:
            continue
        for index, (_, cells) in enumerate(lines[:50]):
            header = [_normalize_name(cell) for cell in cells]
            header = [(aliases or {}).get(name, name) for name in header]
            if any(set(columns) <= set(header) for columns in column_sets):
                return _build_rows(path, header, cells, lines[index + 1 :], column_sets)
    expected = " or ".join(",".join(columns) for columns in column_sets)
    raise InputError(f"{path} has no header line with the columns {expected}")


def _normalize_name(cell: str) -> str:
    """Return a header cell in lower case, without a comment sign or a unit in brackets."""
    return re.sub(r"^[#%]\s*|\s*[(\[].*[)\]]$", "", cell).lower()


def _build_rows(
    path: Path,
    header: list[str],
    header_cells: list[str],
    lines: Sequence[tuple[int, list[str]]],
    column_sets: Sequence[Sequence[str]],
) -> list[Row]:
    if repeated := [c for columns in column_sets for c in columns if header.count(c) > 1]:
        raise InputError(f"{path} has more than one column for {repeated[0]}")
    rows = []
    for line_number, cells in lines:
        if (
            not any(cells)
            or cells == header_cells
            or (cells[0].startswith("#") and not any(cells[1:]))
        ):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line_number}: {len(cells)} cells for {len(header)} columns; "
                "quote cells that contain the separator, such as decimal commas"
            )
        padded = cells + [""] * len(header)
        rows.append(Row(f"{path}, line {line_number}", dict(zip(header, padded, strict=False))))
    if not rows:
        raise InputError(f"{path} has no rows below its header")
    return rows
