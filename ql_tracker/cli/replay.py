"""Track objects through a ROS bag, a video or a directory of images, with no ROS installed.

Writes track.csv (the target, as it would have been live), smoothed.csv (with hindsight),
tracks.csv (every track), detections.csv, track.geojson, calibration.yaml, annotated.mp4 and
report.html.
"""

import argparse
import contextlib
import posixpath
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from ql_tracker.cli.replay_options import add_arguments, check_options  # noqa: F401
from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.errors import Cause, InputError, InputWarning
from ql_tracker.io import result_directory
from ql_tracker.io.autopilot_topics import detect_interface
from ql_tracker.io.bag_reader import BagReader, is_bag
from ql_tracker.io.bag_replay import TOPIC_OPTIONS, BagReplay
from ql_tracker.io.geotags import GeotagOverrides
from ql_tracker.io.photo_replay import PhotoReplay, list_images
from ql_tracker.io.replay import Replay
from ql_tracker.io.results import summarize_replay, write_results
from ql_tracker.io.truth import Truth
from ql_tracker.io.video_replay import VideoReplay
from ql_tracker.messages.diagnostics import DiagnosticLog
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.output_files import check_outputs_are_not_inputs, commit_directory
from ql_tracker.parameter_file import read_blocks
from ql_tracker.settings import (
    Settings,
    apply_overrides,
    list_namespaces,
    read_parameters,
    select_drone_parameters,
    select_parameters,
)

_INSTALLATION_PARAMETERS = ("mount.", "gimbal.", "autopilot.", "drones")
"""A geotag is the camera's own pose, so these do not apply to photos and videos."""


def run(args: argparse.Namespace) -> None:
    """Replay the input, and replace the output directory's results."""
    output_directory = _choose_output_directory(args)
    # The staging directory is on the output's file system, so that committing only renames.
    parent = output_directory if output_directory.exists() else output_directory.parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=parent) as staging_name:
        staging, diagnostics = Path(staging_name), DiagnosticLog()
        failure: BaseException | None = None
        with _record_warnings(diagnostics):
            video_path = None if args.no_video or args.marks else staging / "annotated.mp4"
            replay, process_input, inputs = _open_input(args, diagnostics, video_path)
            try:
                process_input()
            except KeyboardInterrupt as interrupt:
                failure = interrupt
                diagnostics.add_warning(
                    Cause.INTERRUPTED, "interrupted; the results cover the part before"
                )
            replay.finish()
            summary = summarize_replay(replay)
        if not (failure or replay.has_result):
            failure = InputError(f"there is no track: {replay.explain_missing_track()}")
        warning_lines = replay.list_warnings()
        for line in warning_lines:
            print(f"ql-tracker: warning: {line}", file=sys.stderr)
        write_results(staging, replay, f"ql_tracker: {args.input}", summary | inputs, warning_lines)
        result_directory.write_manifest(staging, args.input, is_complete=not failure)
        if failure:
            output_directory = result_directory.get_incomplete_directory(output_directory)
        commit_directory(staging, output_directory, result_directory.RESULT_NAMES)
    print("\n".join(f"{name}: {value}" for name, value in summary.items()))
    print(f"Report: {output_directory / 'report.html'}")
    if failure:
        raise failure


def _choose_output_directory(args: argparse.Namespace) -> Path:
    if not args.input.exists():
        raise InputError(f"{args.input} does not exist")
    directory = args.out or result_directory.get_default_directory(args.input)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--out must be a directory, but {directory} is a file")
    paths = [directory / name for name in result_directory.RESULT_NAMES]
    paths += [] if is_bag(args.input) else [directory]  # The plot would become an input image.
    check_outputs_are_not_inputs(paths, [args.input, args.config, args.marks, args.truth])
    return directory


@contextlib.contextmanager
def _record_warnings(diagnostics: DiagnosticLog) -> Iterator[None]:
    def add_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if category is InputWarning:
            diagnostics.add_warning(Cause.CONFIGURATION, str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = add_warning
        yield


def _open_input(
    args: argparse.Namespace, diagnostics: DiagnosticLog, video_path: Path | None
) -> tuple[Replay, Callable[[], None], dict[str, str]]:
    """Return the replay, the function that runs it, and a description of its inputs."""
    bag = BagReader(args.input) if is_bag(args.input) else None
    image_paths = [] if bag else list_images(args.input)
    check_options(args, "bag" if bag else "images" if image_paths else "video")
    blocks = read_blocks(args.config) if args.config else {}
    has_drones = args.drone or any(block.get("drones") for block in blocks.values())
    namespace = args.namespace or (
        "/" if has_drones else _infer_namespace(args, bag) if bag else None
    )
    node_name = posixpath.join("/", namespace or "", "fusion")
    if args.drone:
        blocks.setdefault(node_name, {})["drones"] = args.drone
        values = select_parameters(blocks, node_name, FusionSettings)
    else:
        values = _read_values(FusionSettings, "fusion", args.config, namespace)
    values |= {"datum": args.datum} if args.datum else {}
    recording: PhotoReplay | VideoReplay | None = None
    if bag is None:
        overrides = GeotagOverrides(
            **{f.name: getattr(args, f.name) for f in fields(GeotagOverrides)}
        )
        recording = (
            PhotoReplay(image_paths, overrides, args.marks)
            if image_paths
            else VideoReplay(args.input, args.subtitles, overrides)
        )
        values = {k: v for k, v in values.items() if not k.startswith(_INSTALLATION_PARAMETERS)}
        values = recording.get_default_parameters() | values
    elif args.autopilot or not ("autopilot.interface" in values or args.fix):
        values["autopilot.interface"] = args.autopilot or detect_interface(bag.topics, args.odom)

    def create_detector(drone_namespace: str) -> Detector:
        options = {"model": args.model, "box": args.box}
        given = _read_values(
            DetectorSettings, "detector", args.config, drone_namespace or namespace, **options
        )
        return Detector(apply_overrides(DetectorSettings(), given))

    settings = apply_overrides(FusionSettings(), values)
    get_drone_parameters = partial(
        select_drone_parameters, blocks, node_name, settings_class=FusionSettings
    )
    replay = Replay(settings, create_detector, diagnostics, video_path, get_drone_parameters)
    replay.uses_fixes = not args.datum
    is_truth_topic = bool(bag and args.truth and not Path(args.truth).is_file())
    if args.truth and not is_truth_topic:
        replay.truth = Truth.from_file(Path(args.truth))
    if recording:
        return replay, partial(recording.process_images, replay), {}
    assert bag
    source = BagReplay(bag, replay, {role: getattr(args, role) for role in TOPIC_OPTIONS})
    source.route_truth(args.truth if is_truth_topic else None)
    return replay, source.process_messages, {"Topics": ", ".join(source.handlers)}


def _infer_namespace(args: argparse.Namespace, bag: BagReader) -> str | None:
    """Return the one namespace of the parameter file that holds the topics to be read."""
    namespaces = list_namespaces(read_blocks(args.config)) if args.config else []
    if len(namespaces) < 2:
        return None
    given_topics = [f"/{t.lstrip('/')}" for role in TOPIC_OPTIONS if (t := getattr(args, role))]
    topics = given_topics or bag.topics
    matches = [name for name in namespaces if any(t.startswith(f"{name}/") for t in topics)]
    if len(matches) != 1:
        raise InputError(
            f"{args.config} has blocks for the namespaces {', '.join(namespaces)}; "
            "choose one with --namespace"
        )
    return matches[0]


def _read_values(
    settings_class: type[Settings],
    node_name: str,
    path: Path | None,
    namespace: str | None,
    **options: Any,
) -> dict[str, Any]:
    """Return a node's values from the parameter file, under the `options` that are given."""
    values = read_parameters(path, node_name, settings_class, namespace) if path else {}
    return values | {name: value for name, value in options.items() if value is not None}
