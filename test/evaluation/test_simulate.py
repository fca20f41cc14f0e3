import csv

import numpy as np
import pytest

from ql_tracker.cli.main import main
from ql_tracker.visualization.report import write_report

PAPER = ["simulate", "--scenario", "paper"]


def read_rows(directory):
    with (directory / "track.csv").open() as file:
        return list(csv.DictReader(file))


def test_run_writes_rows_and_report_deterministically(tmp_path):
    for name, episodes in (("a", "2"), ("b", "1")):
        assert (
            main([*PAPER, "--seed", "7", "--episodes", episodes, "--out", str(tmp_path / name)])
            == 0
        )
    table = read_rows(tmp_path / "a")
    assert ",".join(table[0]) == "episode,t,true_x,true_y,x,y,var_xx,var_xy,var_yy"
    assert [row["episode"] for row in table] == ["0"] * 200 + ["1"] * 200
    assert table[:200] == read_rows(tmp_path / "b")
    errors = [float(row["x"]) - float(row["true_x"]) for row in table if float(row["t"]) >= 1]
    assert np.std(errors) < 1
    page = (tmp_path / "a" / "report.html").read_text()
    for image_name in ("animation.gif", "track.png", "calibration.png"):
        assert image_name in page
        assert (tmp_path / "a" / image_name).stat().st_size > 5000


def test_frames_without_a_track_have_empty_cells(tmp_path):
    config = tmp_path / "high_ground.yaml"
    config.write_text("fusion:\n  ros__parameters:\n    ground.height: 500\n")
    assert main([*PAPER, "--config", str(config), "--out", str(tmp_path)]) == 0
    assert {tuple(row.values())[4:] for row in read_rows(tmp_path)} == {("",) * 5}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--scenario", "arial"], "one of aerial"),
        (["--seed", "-1"], "seed must be at least 0"),
        (["--drones", "2"], "needs scenario traffic"),
        (["--episodes", "0"], "episodes"),
        (["--ground", "gone.jpg"], "gone.jpg"),
        (["--config", "gone.yaml"], "gone.yaml"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    tmp_path, capsys, arguments, expected_message
):
    assert main(["simulate", *arguments, "--out", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert not (tmp_path / "out").exists()


def test_report_escapes_user_text(tmp_path):
    page = write_report(tmp_path, "<b>", {"Ground": "<script>{x}.jpg"}, []).read_text()
    assert "&lt;script&gt;{x}.jpg" in page
    assert "<b>" not in page
