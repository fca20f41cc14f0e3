"""Our tracker against its tuned peers, on the same detections."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks.markdown import format_table
from benchmarks.tracking.run_cache import TUNING
from benchmarks.traffic import ours, real_motion
from benchmarks.traffic.context import Context
from benchmarks.traffic.metrics import compute_gospa, compute_identity_metrics
from benchmarks.traffic.sequences import DetectionSequence, create_simulation, project_sequence
from ql_tracker.evaluation.metrics import bootstrap_mean

IDENTITY_FLIGHT_COUNT, COVERAGE_FLIGHT_COUNT = 4, 16
TUNING_FRAME_COUNT = 300
JPDA_FLIGHTS, JPDA_FRAME_COUNT, JPDA_TUNING_FRAME_COUNT = (0, 3), 150, 60
IDENTITY_FRAME_COUNT = 600
PEER_NAMES = ("BoT-SORT", "ByteTrack", "OC-SORT")


def load_sequence(
    context: Context, index: int, frame_count: int = 900, split=None
) -> DetectionSequence:
    return project_sequence(
        create_simulation(split or context.split, index, frame_count=frame_count)
    )


def compare_identities(
    context: Context,
    name: str,
    sequences: Sequence[DetectionSequence],
    tuning_name: str,
    load_tuning: Callable[[], Sequence[DetectionSequence]],
) -> Iterator[list[str]]:
    """Yield a row of HOTA, ID switches and parameters for each peer."""

    def evaluate_peer(peer: str) -> list[str]:
        from benchmarks.traffic import image_trackers

        parameters = context.load_cached(
            f"parameters-{tuning_name}-{peer}",
            lambda: image_trackers.tune_parameters(peer, load_tuning()),
        )
        outputs = [image_trackers.track_sequence(peer, each, parameters) for each in sequences]
        return [peer, *compute_identity_metrics(sequences, outputs).format_cells(), str(parameters)]

    for peer in PEER_NAMES:
        key = f"result-{name}-{context.split.seed}-{len(sequences)}-{peer}"
        yield context.load_cached(key, partial(evaluate_peer, peer))


def measure_identity(context: Context) -> str:
    """HOTA and ID switches in `traffic`."""
    sequences = [
        load_sequence(context, i, IDENTITY_FRAME_COUNT)
        for i in range(context.scale_count(IDENTITY_FLIGHT_COUNT))
    ]

    def load_tuning() -> list[DetectionSequence]:
        return [load_sequence(context, index, TUNING_FRAME_COUNT, TUNING) for index in (0, 3)]

    rows = list(compare_identities(context, "traffic", sequences, "traffic", load_tuning))
    outputs = [ours.track_sequence(sequence).assignments for sequence in sequences]
    rows.append(["ours", *compute_identity_metrics(sequences, outputs).format_cells(), "defaults"])
    return format_table(["Tracker", "HOTA", "ID switches", "Parameters"], rows)


def measure_real(context: Context) -> str:
    """HOTA and ID switches on real motion. All trackers are tuned on other UAVDT sequences."""
    load_tuning = partial(real_motion.load_uavdt, context.recordings, True)
    uavdt = real_motion.load_uavdt(context.recordings, context.split is TUNING)
    tuned, tables = ours.tune_parameters(load_tuning()), []
    for name, sequences in (
        ("UAVDT", uavdt),
        ("geo-trax", [real_motion.load_geo_trax(context.data)]),
    ):
        rows = list(compare_identities(context, name, sequences, "UAVDT", load_tuning))
        for label, changes in (("defaults", {}), ("tuned", tuned)):
            outputs = [
                ours.track_sequence(sequence, **changes).assignments for sequence in sequences
            ]
            cells = compute_identity_metrics(sequences, outputs).format_cells()
            rows.append([f"ours, {label}", *cells, str(changes)])
        tables.append(format_table([name, "HOTA", "ID switches", "Parameters"], rows))
    return "\n\n".join(tables)


def measure_jpda(context: Context) -> str:
    """GOSPA and processor time beside Stone Soup, in one RTK and one GPS flight."""
    sequences = [load_sequence(context, index, JPDA_FRAME_COUNT) for index in JPDA_FLIGHTS]

    def evaluate_peer(is_calibrated: bool) -> tuple[list[float], float]:
        from benchmarks.traffic import stone_soup

        parameters = context.load_cached(
            "parameters-jpda",
            lambda: stone_soup.tune_parameters(
                load_sequence(context, 0, JPDA_TUNING_FRAME_COUNT, TUNING)
            ),
        )
        outputs = [
            stone_soup.track_points(
                each, stone_soup.project_candidates(each, is_calibrated), parameters
            )
            for each in sequences
        ]
        positions, seconds = zip(*outputs, strict=True)
        return list(map(compute_gospa, sequences, positions)), np.mean(seconds)

    # The first row is never cached, so that the ratio of times is from one run.
    results = {
        "Stone Soup, nominal installation": evaluate_peer(False),
        "Stone Soup, given the true one": context.load_cached(
            f"result-jpda-{context.split.seed}", partial(evaluate_peer, True)
        ),
    }
    outputs = list(map(ours.track_sequence, sequences))
    seconds = np.mean([output.seconds_per_frame for output in outputs])
    results["ours"] = list(map(compute_gospa, sequences, [o.positions for o in outputs])), seconds
    rows = [
        [name, *(f"{value:.2f}" for value in gospa), f"{1e3 * time:.1f}", f"{time / seconds:.1f}"]
        for name, (gospa, time) in results.items()
    ]
    return format_table(
        ["Tracker", "GOSPA, RTK (m)", "GOSPA, GPS (m)", "ms a frame", "× ours"], rows
    )


def measure_coverage(context: Context) -> str:
    """Error and coverage of all confirmed tracks together."""
    flights = []
    for index in range(context.scale_count(COVERAGE_FLIGHT_COUNT)):
        sequence = project_sequence(create_simulation(context.split, index), stride=2)
        errors = ours.compute_track_errors(sequence, ours.track_sequence(sequence).tracks)
        flights.append(
            (sequence.run.simulation.odometry_noise.drift_std[0] < 1, np.nanmean(errors[:, 2:], 0))
        )
    is_rtk, means = map(np.array, zip(*flights, strict=True))
    rows = [
        [
            name,
            str(len(m)),
            f"{bootstrap_mean(m[:, 0]).compute_sqrt():.2f}",
            f"{bootstrap_mean(100 * m[:, 1]):.1f}",
        ]
        for name, m in (("all", means), ("RTK", means[is_rtk]), ("GPS", means[~is_rtk]))
        if len(m)
    ]
    return format_table(["Receiver", "Flights", "RMSE (m)", "Coverage (%)"], rows)
