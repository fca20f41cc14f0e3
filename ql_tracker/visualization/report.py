"""An HTML report of summary values and images."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title>
<style>
body {{ font: 16px system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }}
th {{ text-align: left; font-weight: normal; color: #555; padding: .15em 2em .15em 0 }}
img {{ display: block; max-width: 100%; margin-top: 1.5em }}
</style>
<h1>{title}</h1>
<table>
{rows}
</table>
{images}
</html>
"""


def write_report(
    directory: Path, title: str, summary: Mapping[str, str], images: Sequence[Path]
) -> Path:
    """Write `report.html` in the `directory` that contains `images`, and return its path."""
    page = _PAGE.format(
        title=escape(title),
        rows="\n".join(f"<tr><th>{escape(k)}<td>{escape(v)}" for k, v in summary.items()),
        images="\n".join(f'<img src="{quote(p.name)}" alt="{escape(p.stem)}">' for p in images),
    )
    path = directory / "report.html"
    path.write_text(page, encoding="utf-8")
    return path
