"""Whole networks, in every form and under every kind of noise, against sampling."""

import numpy as np
import pytest
from scipy import ndimage

from ql_tracker.evaluation.propagation import (
    ReferenceNetwork,
    compute_covariance_error,
    compute_mean_error,
    fit_gaussian,
)
from ql_tracker.network import (
    METHODS,
    ChosenAtRunTime,
    FactorNoise,
    FullNoise,
    ImageNoise,
    Propagator,
    compile_network,
    load_network,
)

CONVOLUTIONS = """
    a = Conv<pads=[1, 1, 1, 1]>(x, w) b = Relu(a)
    c = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)
    d = Conv<pads=[1, 1, 1, 1]>(c, v) s = Sigmoid(d) e = Mul(d, s) f = Add(e, c)
"""
CONV_WEIGHTS = {"w": (16, 2, 3, 3), "v": np.random.default_rng(1).normal(0, 0.1, (16, 16, 3, 3))}
IMAGE = (1, 2, 16, 20)
NETWORKS = {
    "wide": (
        "factored",
        "a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) d = Relu(c) y = MatMul(d, w)",
        (1, 100),
        {"u": (100, 200), "v": (200, 200), "w": (200, 3)},
    ),
    "smooth": (
        "factored",
        "a = MatMul(x, u) b = Tanh(a) c = MatMul(b, v) d = Mul(c, s) e = Elu(d) y = MatMul(e, w)",
        (1, 300),
        {"u": (300, 200), "v": (200, 200), "s": np.linspace(-9, 9, 200), "w": (200, 3)},
    ),
    "skip": (
        "dense",
        "a = MatMul(x, u) b = Tanh(a) c = MatMul(b, v) d = Add(c, x) e = Relu(d) y = MatMul(e, w)",
        (1, 100),
        {"u": (100, 100), "v": (100, 100), "w": (100, 3)},
    ),
    "gate": ("dense", "a = MatMul(x, u) y = Mul(a, x)", (1, 4), {"u": (4, 4)}),
    "softmax": ("dense", "a = MatMul(x, u) y = Softmax(a)", (1, 6), {"u": 3 * np.eye(6, 4)}),
    "narrow": (
        "ensemble",
        "a = MatMul(x, u) b = Tanh(a) c = MatMul(b, v) d = Relu(c) y = MatMul(d, w)",
        (1, 6),
        {"u": (6, 40), "v": (40, 60), "w": (60, 2)},
    ),
    "image": (
        "identity",
        CONVOLUTIONS + "g = Flatten(f) y = MatMul(g, m)",
        IMAGE,
        CONV_WEIGHTS | {"m": (1280, 3)},
    ),
    "classes": (
        "identity",
        CONVOLUTIONS + "g = Flatten(f) h = MatMul(g, m) y = Softmax(h)",
        IMAGE,
        CONV_WEIGHTS | {"m": (1280, 3)},
    ),
    "scores": (
        "identity",
        CONVOLUTIONS + "g = Flatten(f) h = MatMul(g, m) y = Sigmoid(h)",
        IMAGE,
        CONV_WEIGHTS | {"m": (1280, 3)},
    ),
    "many": (
        "ensemble",
        CONVOLUTIONS
        + "m = ReduceMean(f, k) y = AveragePool<kernel_shape=[2, 2], strides=[2, 2]>(m)",
        IMAGE,
        CONV_WEIGHTS | {"k": [1]},
    ),
}


def get_form(compiled):
    return next(entry.value for entry in compiled.metadata_props if entry.key == "ql_tracker.form")


@pytest.fixture(params=NETWORKS)
def network_case(request, build_network, rng):
    expected, body, shape, weights = NETWORKS[request.param]
    return build_network(body, shape, **weights), 0.5 * rng.standard_normal(shape), expected


def test_moments_match_sampling(network_case, rng):
    model, x, expected = network_case
    compiled = compile_network(model, cross_covariance=True)
    noise = 0.5 * rng.standard_normal((6000, *x.shape))
    reference = ReferenceNetwork(model)
    samples = np.array([reference(x + draw) for draw in noise])
    result = Propagator(compiled)(x, 0.5)
    assert get_form(compiled) == expected
    assert compute_covariance_error(result, fit_gaussian(samples)) < 0.15
    # The identity averages few points for its mean: here 16 and their mirror images.
    assert compute_mean_error(result, fit_gaussian(samples)) < (
        0.3 if expected == "identity" else 0.1
    )
    # By Stein's lemma, the noise along each output's cross-covariance has just that effect on it.
    along = noise.reshape(len(noise), -1) @ result.cross_covariance / 0.25
    effect = (along * (samples - samples.mean(0))).mean(0)
    assert effect.sum() == pytest.approx(along.var(0).sum(), rel=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_extreme_inputs_give_finite_psd_covariance(network_case, method):
    model, x, _ = network_case
    run = Propagator(compile_network(model, method))
    noiseless = run(x, 0.0)
    assert not noiseless.covariance.any()
    tolerance = 0.03 if method == "sl" else 1e-5  # The paper's fit of tanh is that far off.
    np.testing.assert_allclose(
        noiseless.mean, ReferenceNetwork(model)(x), atol=tolerance, rtol=1e-5
    )
    for scale, noise_std in ((1, 1e-12), (0, 1.0), (1000, 0.01), (1, 1000.0)):
        mean, covariance, _ = run(scale * x, noise_std)
        assert np.isfinite(mean).all()
        np.testing.assert_array_equal(covariance, covariance.T)
        assert np.linalg.eigvalsh(covariance)[0] >= -1e-5 * np.trace(covariance)


@pytest.mark.parametrize("method", METHODS)
def test_selection_matches_full_covariance(build_network, rng, method):
    for name in ("wide", "image", "scores"):
        _, body, shape, weights = NETWORKS[name]
        model, x = build_network(body, shape, **weights), rng.standard_normal(shape)
        full_result = Propagator(compile_network(model, method))(x, 0.1)
        fixed = Propagator(compile_network(model, method, select=[2, 0]))(x, 0.1)
        runtime_selection = Propagator(compile_network(model, method, select=ChosenAtRunTime(2)))
        for part in (fixed, runtime_selection(x, 0.1, select=[2, 0])):
            np.testing.assert_allclose(part.mean, full_result.mean[[2, 0]], rtol=1e-3)
            np.testing.assert_allclose(
                part.covariance, full_result.covariance[::-2, ::-2], rtol=0.02, atol=1e-7
            )


def test_receptive_field_crop_preserves_moments(build_network, rng):
    body = """
        a = Conv<strides=[2, 2]>(x, u) b = Relu(a)
        c = Conv<pads=[2, 1, 2, 1], dilations=[2, 1]>(b, v, k)
        s = Sigmoid(c) d = Mul(c, s) e = Conv<auto_pad="SAME_UPPER">(d, w)
        y = Transpose<perm=[0, 2, 3, 1]>(e)
    """
    model = build_network(
        body, (1, 1, 37, 41), u=(4, 1, 3, 3), v=(4, 4, 3, 3), k=(4,), w=(2, 4, 2, 2)
    )
    x, reference = rng.standard_normal((1, 1, 37, 41)), ReferenceNetwork(model)
    full_result = Propagator(compile_network(model, "sl", select=range(720), probes=2))(x, 1e-6)
    for method in ("jacobian", "moments"):
        compiled = compile_network(model, method, select=ChosenAtRunTime(2), probes=4)
        assert "Clip" in {node.op_type for node in compiled.graph.node}
        run = Propagator(compiled)
        for output_indices in ([0, 719], [38, 41], [301, 343], [680, 3]):
            result = run(x, 1e-6, select=output_indices)
            np.testing.assert_allclose(result.mean, reference(x)[output_indices], atol=1e-5)
            expected = full_result.covariance[np.ix_(output_indices, output_indices)]
            np.testing.assert_allclose(result.covariance, expected, atol=0.01 * expected.max())


def test_compilation_is_deterministic(network_case):
    assert compile_network(network_case[0]) == compile_network(network_case[0])


@pytest.mark.parametrize(
    "options", [{}, {"probes": 6}, {"method": "jacobian"}, {"method": "sl", "probes": 4}]
)
@pytest.mark.parametrize("shape", [(1, 3, 6, 5), (1, 6, 5, 3), (1, 90)])
def test_image_noise_has_its_stated_covariance(build_network, rng, shape, options):
    last = shape[-1] == 3
    indices = np.indices((6, 5, 3) if last else (3, 6, 5)).reshape(3, -1)
    channel, pixel = (indices[2], indices[:2]) if last else (indices[0], indices[1:])
    squared_distances = ((pixel[:, :, None] - pixel[:, None]) ** 2).sum(0)
    blurred = np.exp(-squared_distances / (4 * 1.5**2)) * (channel[:, None] == channel)
    variances = rng.uniform(0, 2, 90)
    std = 0.3 * np.array([1.0, 2, 0.5])[channel] * np.sqrt(variances)
    expected = (0.6 * np.eye(90) + 0.4 * blurred) * np.outer(std, std)

    weights = rng.standard_normal((90, 2))
    model = build_network("f = Flatten(x) y = MatMul(f, w)", shape, w=weights)
    noise = ImageNoise(0.4, 1.5, (1, 2, 0.5), True, (3, 6, 5) if len(shape) == 2 else None)
    run = Propagator(compile_network(model, noise=noise, cross_covariance=True, **options))
    result = run(np.zeros(shape), 0.3, variance_map=variances)
    np.testing.assert_allclose(result.cross_covariance, expected @ weights, atol=1e-3)
    np.testing.assert_allclose(result.covariance, weights.T @ expected @ weights, rtol=1e-3)


def test_correlated_noise_through_a_convolutional_network(build_network, rng):
    _, body, shape, weights = NETWORKS["image"]
    model, x = build_network(body, shape, **weights), rng.standard_normal(shape)
    blurred = ndimage.gaussian_filter(rng.standard_normal((4000, 1, 2, 28, 32)), 1.5, axes=(3, 4))
    blurred = blurred[..., 6:-6, 6:-6]
    draws = (blurred / blurred.std() + rng.standard_normal(blurred.shape)) * 0.5**0.5
    reference, noise = ReferenceNetwork(model), ImageNoise(0.5, 1.5)
    truth = fit_gaussian(np.array([reference(x + 0.4 * draw) for draw in draws]))
    assert (
        compute_covariance_error(Propagator(compile_network(model, noise=noise))(x, 0.4), truth)
        < 0.1
    )
    assert (
        compute_covariance_error(
            fit_gaussian(reference.sample_outputs(x, 0.4, noise, 4000, rng)), truth
        )
        < 0.1
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_factor_and_its_full_covariance_agree(build_network, rng, method):
    _, body, shape, weights = NETWORKS["narrow"]
    model, x = build_network(body, shape, **weights), rng.standard_normal(shape)
    factor = 0.3 * rng.standard_normal((6, 2))
    full = Propagator(compile_network(model, method, noise=FullNoise(), cross_covariance=True))
    expected = full(x, input_covariance=factor @ factor.T)
    for probes in (None, 2) if method == "sl" else (None,):
        compiled = compile_network(model, method, None, None, FactorNoise(2), None, probes, True)
        tolerance = 0.05 if method == "moments" else 1e-4
        for actual, expected_array in zip(
            Propagator(compiled)(x, input_factor=factor), expected, strict=True
        ):
            np.testing.assert_allclose(
                actual, expected_array, atol=tolerance * abs(expected_array).max()
            )


@pytest.mark.parametrize("size", [2, 121, 900])
def test_the_jacobian_of_as_many_outputs_as_inputs_is_exact(build_network, size):
    run = Propagator(compile_network(build_network("y = Relu(x)", (1, size)), "jacobian"))
    np.testing.assert_allclose(run(np.ones(size), 1.0).covariance, np.eye(size), atol=1e-5)


def test_softmax_shifts_its_mean(build_network):
    model, x = build_network("y = Softmax(x)", (1, 2)), np.array([3.0, 0])
    scores = np.linspace(-8, 8, 1001)
    expected = np.average(
        1 / (1 + np.exp(-3 - 1.5 * 2**0.5 * scores)), weights=np.exp(-(scores**2) / 2)
    )
    for method in ("moments", "sl"):
        assert Propagator(compile_network(model, method))(x, 1.5).mean[0] == pytest.approx(
            expected, abs=0.01
        )


def test_many_outputs_of_a_large_image_keep_the_file_small(build_network, rng):
    model = build_network("r = Relu(x) y = GlobalAveragePool(r)", (1, 20, 32, 32))
    compiled = compile_network(model)
    result = Propagator(compiled)(np.zeros((20, 32, 32)), 1.0)
    assert compiled.ByteSize() < 2e6
    expected = (0.5 - 0.5 / np.pi) / 1024 * np.eye(20)
    np.testing.assert_allclose(result.covariance, expected, atol=0.15 * expected.max())


@pytest.mark.parametrize(
    ("name", "output", "white"),
    [
        ("KJ_TinyTaxiNet", None, 1),
        ("mnist5x20_leaky_relu", None, 1),
        ("robust_model_sigmoid_linear", None, 1),
        ("cnn_max_mninst3", None, 1),
        ("mnist", None, 1),
        ("ImageClassifier", None, 1),
        ("SqueezeNet_fp16", "pool10_1", 255),
        ("yunet_n_320_320", "bbox_8", 255),
    ],
)
def test_third_party_networks(data, rng, name, output, white):
    model = load_network(data / "networks" / f"{name}.onnx")
    reference = ReferenceNetwork(model, output)
    x, noise_std = white * rng.random(reference.shape, np.float32), 0.03 * white
    run = Propagator(compile_network(model, output=output, select=[0, 1]))
    np.testing.assert_allclose(run(x, 0.0).mean, reference(x)[:2], rtol=2e-3, atol=1e-4)
    large = x.size > 10_000
    samples = reference.sample_outputs(
        x, noise_std, ImageNoise(), 150 if large else 2000, rng, slice(2)
    )
    assert compute_covariance_error(run(x, noise_std), fit_gaussian(samples)) < (
        0.4 if large else 0.15
    )
