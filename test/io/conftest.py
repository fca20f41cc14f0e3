import itertools

import pytest

from ql_tracker.cli import main, replay

from .scripted_flight import PixelReader, score_track, write_bag

EXACT_INSTALLATION = {
    **{f"calibration.{name}_std": 0 for name in ("mount", "stamp_offset", "focal", "readout_time")},
    **{f"ground.{name}_std": 0 for name in ("height", "slope", "relief")},
}


@pytest.fixture
def without_figures(monkeypatch):
    """Skip the plot and the mosaic, which take longer than a short replay."""
    monkeypatch.setattr(
        "ql_tracker.visualization.plots.plot_track", lambda path, *_, **__: path.touch()
    )
    monkeypatch.setattr("ql_tracker.visualization.replay_report.build_mosaic", lambda *_: None)


@pytest.fixture
def replay_events(tmp_path, capsys, monkeypatch, without_figures):
    """Return a function that replays a scripted flight's events, and scores the track.

    Its keywords are the fusion node's parameters: `a__b=1` sets `a.b`.
    """
    monkeypatch.setattr(replay, "Detector", PixelReader)
    run_numbers = itertools.count()

    def run(events, *options, is_exact=True, **parameters):
        parameters = (EXACT_INSTALLATION if is_exact else {}) | parameters
        directory = tmp_path / f"run{next(run_numbers)}"
        directory.mkdir()
        arguments = [
            "replay",
            write_bag(directory / "bag", events),
            "--out",
            directory / "out",
            "--no-video",
        ]
        if parameters:
            lines = [
                f"    {key.replace('__', '.')}: {value}\n" for key, value in parameters.items()
            ]
            (directory / "a.yaml").write_text(
                "".join(["/**/fusion:\n  ros__parameters:\n", *lines])
            )
            arguments += ["--config", directory / "a.yaml"]
        status = main.main([str(argument) for argument in (*arguments, *options)])
        result = score_track(directory / "out/track.csv")
        result.status, result.directory = status, directory / "out"
        result.stdout, result.stderr = capsys.readouterr()
        return result

    return run
