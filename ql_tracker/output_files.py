"""Outputs that are written completely or not at all, and never over an input."""

import contextlib
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from ql_tracker.errors import InputError


def check_outputs_are_not_inputs(
    output_paths: Iterable[Path], input_paths: Iterable[Path | str | None]
) -> None:
    """Raise if any output is the same file as an input, under any name or link."""
    inputs = [Path(path) for path in input_paths if path and Path(path).exists()]
    for output_path in output_paths:
        if output_path.exists() and any(map(output_path.samefile, inputs)):
            raise InputError(f"{output_path} is an input of this command; choose another output")


@contextlib.contextmanager
def stage_directory(directory: Path, result_names: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty directory, whose files move into `directory` if the block succeeds.

    Those of `result_names` that the block did not write are then deleted from `directory`, since
    they belong to an earlier run. Other files stay.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=directory) as name:
        yield Path(name)
        commit_directory(Path(name), directory, result_names)


def commit_directory(staging: Path, directory: Path, result_names: Iterable[str] = ()) -> None:
    """Move the files of `staging` into `directory`, as `stage_directory` describes."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = list(staging.iterdir())
    for path in paths:
        if (directory / path.name).is_dir():
            raise InputError(f"cannot write {directory / path.name}: it is a directory")
    with _defer_interrupt():
        for stale_name in set(result_names) - {path.name for path in paths}:
            (directory / stale_name).unlink(missing_ok=True)
        for path in paths:
            shutil.move(path, directory / path.name)


@contextlib.contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds."""
    with stage_directory(path.parent) as staging:
        yield staging / path.name


@contextlib.contextmanager
def _defer_interrupt() -> Iterator[None]:
    """Deliver a SIGINT that arrives during the block after it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if received:
        os.kill(os.getpid(), signal.SIGINT)
