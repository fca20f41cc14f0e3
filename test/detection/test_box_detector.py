import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ql_tracker.detection.image_network import ImageNetwork
from ql_tracker.errors import InputError, InputWarning
from ql_tracker.network.gradients import Backpropagator

ALL_CLASSES = {"network.classes": "all"}
RED, BLUE = [(60.3, 120.6), (200.8, 41.2)], [(141.2, 50.8)]
LAYOUTS = [
    *((layout, True) for layout in ("obb", "segment", "pose")),
    *(
        (layout, has_metadata)
        for layout in ("yolov8", "normalized", "yolov5", "yolox", "end_to_end", "rtdetr")
        for has_metadata in (True, False)
    ),
    ("transposed", True),
]


def get_confident_pixels(scan):
    return np.array(sorted(c.pixel.tolist() for c in scan.candidates if c.confidence > 0.5))


@pytest.fixture
def pass_areas(monkeypatch):
    """The input area of each inference pass, px²."""
    areas, run_inference = [], ImageNetwork.run_inference
    monkeypatch.setattr(
        ImageNetwork,
        "run_inference",
        lambda self, tensor: areas.append(tensor[0].size) or run_inference(self, tensor),
    )
    return areas


@pytest.mark.filterwarnings("ignore::ql_tracker.errors.InputWarning")
@pytest.mark.parametrize(("layout", "has_metadata"), LAYOUTS)
def test_layout_is_decoded(save_disc_network, create_detector, render_discs, layout, has_metadata):
    path = save_disc_network(layout, has_metadata)
    image = render_discs((256, 256 if layout == "rtdetr" else 160), RED, BLUE, 12)
    for class_id, expected in enumerate((RED, BLUE)):
        scan = create_detector(path, {"network.target_class": class_id}).detect(image, 0)
        np.testing.assert_allclose(get_confident_pixels(scan), expected, atol=0.3)
        best = scan.candidates[0]
        np.testing.assert_allclose(best.box_size, 24 * 2**0.5 if layout == "obb" else 24, 1e-3)
        assert best.label == (
            ("red disc", "blue disc")[class_id] if has_metadata else str(class_id)
        )
        assert not best.is_calibrated
        assert best.appearance.argmax() == 2 * class_id


@pytest.mark.parametrize(("white", "dtype"), [(1023, np.uint16), (4095, np.uint16), (255, float)])
def test_partial_value_range_is_rescaled(
    save_disc_network, create_detector, render_discs, white, dtype
):
    image = (white * render_discs((256, 160), RED, radius=12)).astype(dtype)
    scan = create_detector(save_disc_network(), ALL_CLASSES).detect(image, 0)
    np.testing.assert_allclose(get_confident_pixels(scan), RED, atol=0.3)


def test_classes_are_selected_by_name(save_disc_network, create_detector, render_discs):
    path, image = save_disc_network(), render_discs((256, 160), RED, BLUE, 12)
    for classes, expected in (
        ("Blue Disc", BLUE),
        ("all", RED + BLUE),
        ("1, red disc", RED + BLUE),
    ):
        scan = create_detector(path, {"network.classes": classes}).detect(image, 0)
        np.testing.assert_allclose(get_confident_pixels(scan), sorted(expected), atol=0.3)
    with pytest.raises(InputError, match="no class 'car'; its classes are red disc, blue disc"):
        create_detector(path, {"network.classes": "car"})
    with pytest.warns(InputWarning, match="only class 'red disc' of the model's 2"):
        create_detector(path)


def test_ambiguous_layout_must_be_given(save_disc_network, create_detector, render_discs):
    path = save_disc_network("transposed", has_metadata=False)
    with pytest.raises(InputError, match=r"set network\.layout"):
        create_detector(path, {"network.kind": "boxes"})
    detector = create_detector(path, {"network.layout": "yolov8", "network.target_class": 1})
    scan = detector.detect(render_discs((256, 160), RED, BLUE, 12), 0)
    np.testing.assert_allclose(get_confident_pixels(scan), BLUE, atol=0.3)


@pytest.mark.parametrize("kind", ["auto", "boxes", "heat_map", "point"])
@pytest.mark.parametrize("shape", [(1, 85, 16, 16), (1, 100, 92), (1, 84, 336), (50, 7), (1, 9, 1)])
def test_unknown_layout_is_rejected(tmp_path, create_detector, rng, shape, kind):
    table = numpy_helper.from_array(rng.normal(0, 5, shape).astype(np.float32), "table")
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["images"], ["mean"], keepdims=0),
            helper.make_node("Add", ["table", "mean"], ["output"]),
        ],
        "constant",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, (1, 3, 128, 128))],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, shape)],
        [table],
    )
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "a.onnx")
    with pytest.raises(InputError, match=r"no known layout|a point is 2 numbers"):
        create_detector(str(tmp_path / "a.onnx"), {"network.kind": kind})


def test_fastestdet_is_not_a_heat_map(data, create_detector):
    with pytest.raises(InputError, match="undecoded boxes"):
        create_detector(str(data / "detectors/FastestDet.onnx"))


def test_unavailable_provider_is_rejected(save_disc_network, create_detector):
    with pytest.raises(InputError, match=r"has only .*CPUExecutionProvider"):
        create_detector(save_disc_network(), {"network.provider": "NoProvider"})


def test_quantized_network_runs_and_warns_once(save_disc_network, create_detector, render_discs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        detector = create_detector(
            save_disc_network("quantized"), ALL_CLASSES | {"network.threads": 2}
        )
        scans = [detector.detect(render_discs((128, 128), RED[:1]), i) for i in range(3)]
    assert ["quantized" in str(warning.message) for warning in caught] == [True]
    best = scans[-1].candidates[0]
    assert not best.noise_covariance.any()
    assert np.linalg.eigvalsh(best.covariance).min() > 0.1


@pytest.mark.parametrize("layout", ["yolov8", "yolov5", "yolox", "end_to_end", "normalized"])
def test_each_box_has_the_covariance_of_sampling(
    save_disc_network, create_detector, render_discs, rng, layout
):
    clean = render_discs((128, 128), [(27.5, 27.5)])
    clean[64:] = render_discs((128, 128), [(91.5, 91.5)], radius=8)[64:]
    path, pixels, covariances = save_disc_network(layout), [], []
    detector = create_detector(path, ALL_CLASSES)
    for stamp in range(150):
        image = clean + 0.03 * rng.standard_normal(clean.shape, np.float32)
        candidates = sorted(detector.detect(image, stamp).candidates, key=lambda c: c.pixel[0])
        pixels.append([candidate.pixel for candidate in candidates])
        covariances.append([candidate.noise_covariance.trace() for candidate in candidates])
    ratios = np.median(covariances, axis=0) / np.var(pixels, axis=0).sum(axis=1)
    np.testing.assert_allclose(ratios, 1, atol=0.3)


def test_propagation_is_amortized_and_scales_with_the_noise(
    save_disc_network, create_detector, render_discs, rng, monkeypatch
):
    calls, compute_gradients = [], Backpropagator.compute_gradients
    monkeypatch.setattr(
        Backpropagator, "compute_gradients", lambda *a: calls.append(1) or compute_gradients(*a)
    )
    detector, clean = (
        create_detector(save_disc_network(), ALL_CLASSES),
        render_discs((128, 128), RED[:1]),
    )
    variances = []
    for stamp, std in enumerate([0.01] * 25 + [0.03] * 25):
        image = clean + std * rng.standard_normal(clean.shape, np.float32)
        variances.append(detector.detect(image, stamp).candidates[0].noise_covariance.trace())
    assert len(calls) == 1
    assert np.mean(variances[25:]) / np.mean(variances[:25]) == pytest.approx(9, rel=0.25)


def test_one_object_is_followed_through_a_window(
    save_disc_network, create_detector, render_discs, pass_areas
):
    detector = create_detector(save_disc_network(side=256), ALL_CLASSES | {"max_candidates": 1})
    detector.detect(render_discs((256, 256), [(30, 40)]), 0)
    pass_areas.clear()
    for index in range(1, 37):
        center = (30 + 5 * index, 40 + 3 * index)
        (candidate,) = detector.detect(
            render_discs((256, 256), [center, (200, 30)]), index
        ).candidates
        np.testing.assert_allclose(candidate.pixel, center, atol=0.3)
    assert sum(pass_areas) / 36 < 0.4 * 256**2


def test_small_objects_are_found_in_tiles_and_kept(
    save_disc_network, create_detector, render_discs, pass_areas
):
    small, large = [(102.0, 99.0), (700.4, 401.3)], [(450.0, 250.0)]
    image = render_discs((1024, 512), small)
    image[200:300, 400:500] = render_discs((100, 100), [(50, 50)], radius=24)
    detector = create_detector(save_disc_network(side=256), ALL_CLASSES)
    for index in range(6):
        pass_areas.clear()
        scan = detector.detect(np.roll(image, 9 * index, axis=1), index)
        pixels = get_confident_pixels(scan) - (9 * index, 0)
        for expected in small + large:
            assert np.linalg.norm(pixels - expected, axis=1).min() < 0.5
    assert sum(pass_areas) <= 1.5 * 256**2
