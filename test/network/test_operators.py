"""Every rule, against ONNX Runtime's own result and its finite differences."""

import numpy as np
import onnxruntime
import pytest

from ql_tracker.network import FactorNoise, Propagator, compile_network, rules

RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
IMAGE = (1, 4, 7, 6)
SMOOTH = "Celu Cos Elu Erf Exp HardSigmoid HardSwish Mish Selu Sigmoid Sin Softplus Softsign Tanh"
PIECEWISE = "Abs Dropout Identity LeakyRelu Neg Relu Softmax LogSoftmax"
GLOBAL = "Flatten GlobalAveragePool GlobalMaxPool Transpose Squeeze LpNormalization"
REDUCING = "ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"
POSITIVE = "e = Exp(x) "


def make_case(body, shape=IMAGE, opset=18, **weights):
    too_new = pytest.mark.skipif(
        opset > 23 and RUNTIME < (1, 24), reason="this ONNX Runtime cannot run the plain network"
    )
    return pytest.param(body, shape, opset, weights, id=f"{body}-{shape}-{opset}", marks=too_new)


CASES = [
    *(make_case(f"y = {op}(x)") for op in f"{SMOOTH} {PIECEWISE} {GLOBAL}".split()),
    *(make_case(f"y = {op}(x, a)", a=[1, -1]) for op in REDUCING.split()),
    *(make_case(f"{POSITIVE} y = {op}(e)") for op in ("Log", "Sqrt", "Reciprocal")),
    *(
        make_case(f"y = {op}(c, x)", c=(4, 1, 1))
        for op in ("Add", "Sub", "Mul", "Max", "Min", "Mean")
    ),
    *(
        make_case(f"{POSITIVE} m = GlobalAveragePool(e) y = {op}(x, m)")
        for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum")
    ),
    make_case(POSITIVE + "y = Div(c, e)", c=2.0),
    make_case(POSITIVE + "y = Pow(e, c)", c=1.5),
    make_case("y = Pow(x, c)", c=3),
    make_case("y = Add(x, c)", (3,), c=(2, 3)),
    make_case("y = Mul(x, c)", (2, 1, 3), c=(3,)),
    make_case("y = Max(x, c)", c=0.3),
    make_case("y = Gelu(x)", opset=20),
    make_case('y = Gelu<approximate="tanh">(x)', opset=20),
    make_case("y = Swish<alpha=1.7>(x)", opset=24),
    make_case("s = Sigmoid(x) y = Mul(x, s)"),
    make_case("t = Tanh(x) y = Add(x, t)"),
    make_case("y = PRelu(x, s)", s=(4, 1, 1)),
    make_case("y = Clip(x, a, b)", a=-0.5, b=0.7),
    make_case("y = Clip(x, , b)", b=0.7),
    make_case("y = Clip<min=0.0, max=1.0>(x)", opset=9),
    make_case("d = Cast<to=11>(x) y = CastLike(d, c)", c=1.0),
    make_case("y = Where(m, x, c)", m=np.arange(6) % 2 == 0, c=3.0),
    make_case("y = Softmax<axis=1>(x)"),
    make_case("y = Softmax<axis=0>(x)", (3, 4)),
    make_case("y = LogSoftmax(x)", (1, 7)),
    make_case("y = Softmax<axis=2>(x)", opset=11),
    make_case("y = ReduceMean<axes=[0, 2], keepdims=0>(x)", (2, 3, 4), opset=11),
    make_case("y = ReduceSum<keepdims=0>(x)"),
    make_case("y = Conv(x, w, b)", w=(3, 4, 3, 2), b=(3,)),
    make_case("y = Conv<strides=[2, 3], pads=[1, 0, 2, 1]>(x, w)", w=(3, 4, 3, 2)),
    make_case("y = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)", (1, 3, 8, 8), w=(8, 3, 3, 3)),
    make_case("y = Conv<strides=[2, 2], pads=[3, 3, 3, 3]>(x, w)", (1, 3, 9, 8), w=(8, 3, 7, 7)),
    make_case("y = Conv<strides=[2, 2]>(x, w)", w=(3, 4, 1, 1)),
    make_case("y = Conv<strides=[2, 2], group=4>(x, w)", w=(4, 1, 3, 3)),
    make_case("y = Conv<strides=[2, 2], dilations=[2, 1]>(x, w)", w=(4, 4, 3, 3)),
    make_case("y = Conv<dilations=[2, 1], group=2, pads=[2, 1, 2, 1]>(x, w)", w=(6, 2, 3, 3)),
    make_case("y = Conv<pads=[2, 2, 2, 2]>(x, w)", w=(2, 4, 1, 1)),
    make_case('y = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)', w=(3, 4, 4, 3)),
    make_case('y = Conv<auto_pad="SAME_LOWER">(x, w)', w=(3, 4, 2, 2)),
    make_case("y = Conv<strides=[2]>(x, w)", (2, 3, 9), w=(2, 3, 3)),
    make_case("y = Conv(x, w)", (1, 2, 3, 4, 4), w=(2, 2, 2, 2, 2)),
    make_case("y = ConvTranspose<strides=[2, 2]>(x, w, b)", w=(4, 2, 2, 2), b=(2,)),
    make_case("y = ConvTranspose<group=2, dilations=[2, 1]>(x, w, b)", w=(4, 3, 3, 3), b=(6,)),
    make_case(
        "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1]>(x, w)",
        w=(4, 1, 3, 3),
    ),
    make_case("y = ConvTranspose<strides=[2, 2], output_padding=[1, 0]>(x, w)", w=(4, 1, 3, 3)),
    make_case('y = ConvTranspose<strides=[2, 2], auto_pad="SAME_UPPER">(x, w)', w=(4, 1, 3, 3)),
    make_case("y = ConvTranspose<strides=[2, 2], output_shape=[14, 12]>(x, w)", w=(4, 1, 3, 3)),
    make_case("y = Gemm<alpha=2.0, beta=0.5, transB=1>(x, w, b)", (2, 5), w=(3, 5), b=(3,)),
    make_case("y = Gemm<transA=1>(w, x)", (5, 2), w=(5, 3)),
    make_case("y = MatMul(x, w)", (5,), w=(5, 3)),
    make_case("y = MatMul(x, w)", w=(6,)),
    make_case("y = MatMul(w, x)", w=(3, 7)),
    make_case("y = MatMul(x, w)", w=(4, 6, 2)),
    make_case("y = MatMul(w, x)", (7, 6), w=(2, 3, 7)),
    make_case("t = Transpose<perm=[0, 1, 3, 2]>(x) y = MatMul(x, t)"),
    make_case("y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)"),
    make_case("y = MaxPool<kernel_shape=[2, 3], strides=[2, 3]>(x)", (1, 8, 4, 6)),
    make_case("y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)"),
    make_case("y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(x)"),
    make_case("y = MaxPool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(x)"),
    make_case("y = MaxPool<kernel_shape=[2, 2], dilations=[2, 2], pads=[1, 1, 1, 1]>(x)"),
    make_case('y = MaxPool<kernel_shape=[2, 2], auto_pad="SAME_UPPER">(x)'),
    *(
        make_case(
            f"{before} y = MaxPool<{window}>(z)", (1, 2, 8, 8), w=(8, 2, 3, 3), s=[1.0, 1, 2, 2]
        )
        for before in (
            "c = Conv(x, w) z = Relu(c)",
            "c = Conv(x, w) z = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(c)",
            "c = Conv(x, w) z = Resize(c, , s)",
        )
        for window in (
            "kernel_shape=[2, 2], strides=[2, 2]",
            "kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]",
            "kernel_shape=[3, 2], strides=[2, 3], dilations=[1, 2], ceil_mode=1",
        )
    ),
    make_case("y = MaxPool<kernel_shape=[3], strides=[2]>(x)", (2, 3, 9)),
    make_case("y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)"),
    make_case("y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1>(x)"),
    make_case("y = AveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x)"),
    make_case('y = AveragePool<kernel_shape=[2, 2], auto_pad="SAME_LOWER">(x)'),
    make_case("y = BatchNormalization(x, s, b, m, v)", s=(4,), b=(4,), m=(4,), v=[1.0, 2, 3, 4]),
    make_case("y = InstanceNormalization(x, s, b)", s=(4,), b=(4,)),
    make_case("y = GroupNormalization<num_groups=2>(x, s, b)", opset=21, s=(4,), b=(4,)),
    make_case("y = LayerNormalization<axis=-2>(x, s, b)", s=(7, 6), b=(7, 6)),
    make_case("y = LRN<size=3, alpha=0.5>(x)"),
    make_case("r = Relu(x) y = Concat<axis=-3>(x, c, r)", c=(1, 2, 7, 6)),
    make_case("t = Tanh(x) y = Concat<axis=0>(x, t)"),
    make_case("a, y = Split<axis=1>(x, s)", s=[1, 3]),
    make_case("a, b, y = Split<axis=2, num_outputs=3>(x)"),
    make_case("a, y = Split<axis=3, split=[4, 2]>(x)", opset=11),
    make_case("y = Slice(x, s, e, a, d)", s=[1, -1], e=[99, -99], a=[2, -1], d=[2, -1]),
    make_case("y = Slice<starts=[1], ends=[3], axes=[1]>(x)", opset=9),
    make_case("y = Gather<axis=2>(x, i)", i=[[0, -1], [0, 3]]),
    make_case("y = Gather<axis=1>(x, i)", i=2),
    make_case("y = Pad(x, p, v)", p=[0, 1, 2, -1, 0, 0, -2, 3], v=0.5),
    make_case('y = Pad<mode="reflect">(x, p, , a)', p=[2, 1], a=[-1]),
    make_case('y = Pad<mode="edge", pads=[0, 0, 2, 1, 0, 0, 1, 2]>(x)', opset=9),
    make_case("y = Tile(x, r)", r=[2, 1, 1, 2]),
    make_case("y = Expand(x, s)", (3, 1), s=[2, 1, 4]),
    make_case("y = Unsqueeze(x, a)", a=[0, 3]),
    make_case("s = Shape<end=1>(x) t = Concat<axis=0>(s, m) y = Reshape(x, t)", m=[-1]),
    make_case("y = DepthToSpace<blocksize=2>(x)", (1, 8, 2, 3)),
    make_case('y = DepthToSpace<blocksize=2, mode="CRD">(x)', (1, 8, 2, 3)),
    make_case("y = SpaceToDepth<blocksize=2>(x)", (1, 3, 4, 6)),
    make_case("y = Resize(x, , s)", s=[1.0, 1, 2, 2]),
    make_case("y = Resize(x, , s)", s=[1.0, 1, 0.6, 1.7]),
    make_case('y = Resize<mode="linear">(x, , s)', s=[1.0, 1, 1.3, 0.5]),
    make_case('y = Resize<mode="cubic", axes=[2, 3]>(x, , , s)', s=[9, 4]),
    make_case('y = Resize<mode="linear", antialias=1>(x, , , s)', s=[1, 4, 3, 3]),
    make_case(
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s)',
        s=[1.0, 2, 1.5, 1],
    ),
    make_case('y = Resize<mode="linear">(x, s)', opset=10, s=[1.0, 1, 2, 2]),
    make_case("y = Upsample(x, s)", opset=9, s=[1.0, 1, 2, 3]),
    make_case('y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 2.0]>(x)', opset=7),
]


@pytest.mark.parametrize(("body", "shape", "opset", "weights"), CASES)
def test_small_noise_matches_finite_differences(
    build_network, run_network, rng, body, shape, opset, weights
):
    model, size = build_network(body, shape, opset, **weights), int(np.prod(shape))
    steps = 1e-3 * np.eye(size).reshape(-1, *shape)
    while True:  # Retry until no difference crosses a nondifferentiable point.
        x = (rng.permutation(size) * 0.021 - 0.021 * (size // 2) + 0.0095).reshape(shape)
        value = run_network(model, [x])[0]
        up, down = run_network(model, x + steps) - value, value - run_network(model, x - steps)
        if abs(up - down).max() < 0.01 * abs(up).max():
            break
    jacobian = (up + down).T / 2e-3
    output_indices = rng.permutation(len(value))[:3].tolist()
    factor = rng.standard_normal((size, 2))

    def assert_matches(rows, root, inputs, **options):
        result = Propagator(compile_network(model, **options))(x, 1e-5, **inputs)
        expected = jacobian[rows] @ root @ (jacobian[rows] @ root).T
        np.testing.assert_allclose(result.mean, value[rows], rtol=1e-3, atol=1e-3)
        tolerance = 0.01 * abs(expected).max() + 1e-5
        np.testing.assert_allclose(result.covariance * 1e10, expected, atol=tolerance)

    everything = slice(None)
    assert_matches(
        everything, factor, {"input_factor": factor}, method="jacobian", noise=FactorNoise(2)
    )
    assert_matches(output_indices, np.eye(size), {}, method="jacobian", select=output_indices)
    assert_matches(output_indices, np.eye(size), {}, select=output_indices, probes=6)
    if size <= 128 or "Softmax" not in body:  # A larger softmax gets an ensemble.
        assert_matches(output_indices, np.eye(size), {}, select=output_indices)


@pytest.mark.parametrize(("body", "shape", "opset", "weights"), CASES)
def test_zero_noise_gives_zero_covariance(build_network, rng, body, shape, opset, weights):
    model, x = build_network(body, shape, opset, **weights), rng.standard_normal(shape).round(1)
    for options in ({}, {"method": "sl"}, {"select": [0], "probes": 4}):
        result = Propagator(compile_network(model, **options))(x, 0.0)
        assert np.isfinite(result.mean).all()
        assert not result.covariance.any()


def test_every_rule_has_a_case(build_network):
    models = (build_network(c.values[0], c.values[1]) for c in CASES)
    assert {node.op_type for model in models for node in model.graph.node} >= set(rules.RULES)
