import pytest

from ql_tracker.errors import InputError
from ql_tracker.output_files import check_outputs_are_not_inputs, stage_directory, stage_file


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_results_replace_those_of_the_earlier_run_and_nothing_else(tmp_path):
    for name in ("a", "b", "notes"):
        (tmp_path / name).write_text("old")
    with stage_directory(tmp_path, ["a", "b"]) as staging:
        (staging / "a").write_text("new")
    assert read_directory(tmp_path) == {"a": "new", "notes": "old"}


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_failed_write_leaves_the_old_file(tmp_path, error):
    (tmp_path / "a").write_text("old")
    with pytest.raises(error), stage_file(tmp_path / "a") as path:
        path.write_text("partial")
        raise error
    assert read_directory(tmp_path) == {"a": "old"}


def test_input_is_recognized_through_a_link(tmp_path):
    (tmp_path / "input").write_text("")
    (tmp_path / "link").symlink_to(tmp_path / "input")
    check_outputs_are_not_inputs([tmp_path / "new"], [tmp_path / "input", None])
    with pytest.raises(InputError, match="is an input"):
        check_outputs_are_not_inputs([tmp_path / "link"], [tmp_path / "input"])
