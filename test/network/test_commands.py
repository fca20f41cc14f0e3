"""`ql-tracker compile` and `assert_matches` as a user runs them, and what they refuse."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from ql_tracker.cli.main import main
from ql_tracker.errors import InputError
from ql_tracker.network import ChosenAtRunTime, Propagator, compile_network

BODY = "f = Flatten(x) a = MatMul(f, w) y = Relu(a)"


@pytest.fixture
def save_model(build_network, tmp_path):
    def save(body=BODY, shape=("n", 3, 4, 4), edit=lambda model: None, **weights):
        model = build_network(body, shape, w=(48, 3), **weights)
        edit(model)
        onnx.save(model, tmp_path / "in.onnx")
        return tmp_path / "in.onnx"

    return save


@pytest.fixture
def get_error_line(capsys):
    def run(*arguments):
        assert main([str(word) for word in arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


def test_the_compiled_file_runs_on_stock_onnx_runtime(save_model, tmp_path):
    output_path = tmp_path / "new" / "out.onnx"
    assert (
        main(["compile", str(save_model()), str(output_path), "--output", "a", "--select", "2,0"])
        == 0
    )
    onnx.checker.check_model(output_path, full_check=True)
    session = onnxruntime.InferenceSession(output_path)
    feed = {"x": np.ones((1, 3, 4, 4), np.float32), "noise_std": np.array(0.5, np.float32)}
    mean, covariance = session.run(["mean", "covariance"], feed)
    weights = onnx.numpy_helper.to_array(onnx.load(tmp_path / "in.onnx").graph.initializer[0])
    np.testing.assert_allclose(mean, weights.sum(0)[::-2], rtol=1e-5)
    np.testing.assert_allclose(covariance, 0.25 * (weights.T @ weights)[::-2, ::-2], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "added"),
    [
        (
            "--select-count 2 --variance-map --blur 1 --channel-std 1,2,3",
            ["select", "variance_map"],
        ),
        ("--full-covariance --method sl", ["input_covariance"]),
        ("--rank 2 --cross-covariance", ["input_factor"]),
    ],
)
def test_options_add_run_time_inputs(save_model, tmp_path, options, added):
    assert main(["compile", str(save_model()), str(tmp_path / "out.onnx"), *options.split()]) == 0
    assert [v.name for v in onnx.load(tmp_path / "out.onnx").graph.input] == [
        "x",
        "noise_std",
        *added,
    ]


def test_unsupported_operator_is_rejected_only_upstream_of_output(
    save_model, get_error_line, tmp_path
):
    path, output_path = save_model("r = Relu(x) y = Floor(r)"), tmp_path / "out.onnx"
    assert "through Floor: choose an earlier output, such as 'r'" in get_error_line(
        "compile", path, output_path
    )
    assert not output_path.exists()
    assert main(["compile", str(path), str(output_path), "--output", "r"]) == 0


def add_second_input(model):
    model.graph.input.append(onnx.helper.make_tensor_value_info("z", 1, [1]))


def add_second_output(model):
    model.graph.output.append(onnx.ValueInfoProto(name="a"))


@pytest.mark.parametrize(
    ("network_options", "options", "expected_message"),
    [
        (
            {"body": "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", "s": 0.1},
            "",
            "quantized",
        ),
        ({"body": "y = Add(x, z)", "edit": add_second_input}, "", "several inputs (x, z)"),
        ({"edit": add_second_output}, "", "several outputs; choose one of y, a"),
        ({"body": "y = com.example.Relu(x)"}, "", "com.example.Relu"),
        ({"body": "n = RandomNormalLike(w) y = Add(x, n)"}, "", "RandomNormalLike"),
        ({"body": "y = Cast<to=7>(x)"}, "", "Cast (at 'y') to an integer type"),
        ({"body": "y = Pow(x, x)"}, "", "Pow"),
        ({"body": "m, y = MaxPool<kernel_shape=[2, 2]>(x)"}, "", "indices"),
        ({"body": "y = Shape(x)"}, "", "does not depend"),
        ({"shape": ("n", 3, "h", "w")}, "", "dynamic shape ?x3x?x?"),
        ({"shape": ("n", 3, "h", "w")}, "--shape 1,3,5,5", "does not run"),
        ({"shape": ("n", 3, "h", "w")}, "--shape 1x3x9000x9000", "too large"),
        ({"body": "y = Relu(x)", "shape": (1, 9000)}, "", "9000 outputs"),
        ({}, "--shape 1,3,5,5", "does not match"),
        ({}, "--output missing", "no tensor 'missing'"),
        ({}, "--select 3", "cannot select element 3"),
        ({}, "--channel-std 1,2", "3 channels"),
        ({}, "--correlated 0.5", "needs a blur"),
        ({}, "--rank 2 --blur 1", "exclude"),
        ({}, "--probes 0", "probes"),
    ],
)
def test_errors_name_their_cause(
    save_model, get_error_line, tmp_path, network_options, options, expected_message
):
    assert expected_message in get_error_line(
        "compile", save_model(**network_options), tmp_path / "out.onnx", *options.split()
    )


def test_corrupt_files_are_rejected(save_model, get_error_line, tmp_path):
    path, output_path = save_model(), tmp_path / "out.onnx"
    content = path.read_bytes()
    assert "is an input" in get_error_line("compile", path, path)
    for length in range(len(content)):
        path.write_bytes(content[:length])
        assert "truncated" in get_error_line("compile", path, output_path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert "Git LFS pointer" in get_error_line("compile", path, output_path)
    assert "No such file" in get_error_line("compile", tmp_path / "none.onnx", output_path)


def test_external_data_is_loaded(save_model, get_error_line, tmp_path):
    path, output_path = save_model(), tmp_path / "out.onnx"
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert main(["compile", str(path), str(output_path)]) == 0
    (tmp_path / "w.bin").unlink()
    assert "cannot read the weights" in get_error_line("compile", path, output_path)


def test_the_propagator_rejects_wrong_inputs(build_network):
    run = Propagator(
        compile_network(build_network("y = Relu(x)", (1, 3, 4, 5)), select=ChosenAtRunTime(1))
    )
    x = np.zeros((3, 4, 5))
    for arguments, expected_message in (
        ({"x": x}, "takes x, noise_std, select"),
        ({"x": x.T, "select": [0]}, "must have the shape"),
        ({"x": x, "select": [60]}, "out of"),
    ):
        with pytest.raises(InputError, match=expected_message):
            run(**arguments)


def test_check_reports_each_methods_valid_range(save_model, tmp_path, capsys):
    path = save_model("f = Flatten(x) a = MatMul(f, w) y = Abs(a)")
    cv2.imwrite(str(tmp_path / "<b>$a$.png"), np.zeros((9, 7, 3), np.uint8))
    np.save(tmp_path / "two.npy", np.zeros((2, 3, 4, 4)))
    output_path = tmp_path / "report"
    options = ["--noise-std", "0.1", "--white", "1", "--samples", "400", "--out", str(output_path)]
    assert main(["check", str(path), str(tmp_path), *options]) == 0
    printed = capsys.readouterr().out
    assert "moments: holds at 0.1" in printed
    assert "sl: DOES NOT HOLD at 0.1" in printed
    assert "DOES NOT HOLD" in (output_path / "report.html").read_text(encoding="utf-8")
    assert cv2.imread(str(output_path / "ellipses.png")).std() > 0


def test_check_with_one_output(save_model, tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.ones(48))
    path = save_model("y = ReduceSum(x)")
    main(["check", str(path), str(tmp_path / "x.npy"), "--noise-std", "1", "--out", str(tmp_path)])
    assert capsys.readouterr().out.count("and at every level tried, up to 4") == 3


def test_check_rejects_bad_inputs(save_model, get_error_line, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((4, 4), np.uint8))
    np.save(tmp_path / "b.npy", np.zeros((4, 4, 3)))
    np.save(tmp_path / "c.npy", np.full(48, np.nan))
    (tmp_path / "d.npy").write_text("1, 2")
    expected_messages = {
        "a.png": "--white",
        "b.npy": "has the shape",
        "c.npy": "NaN",
        "d.npy": "not an array",
    }
    for name, expected_message in (
        expected_messages | {"in.onnx": "neither", "e.png": "neither a file"}
    ).items():
        assert expected_message in get_error_line(
            "check", save_model(), tmp_path / name, "--noise-std", 1, "--out", tmp_path
        )


def test_external_data_is_not_overwritten(save_model, get_error_line, tmp_path):
    path, data_path = save_model(), tmp_path / "in.onnx.data"
    options = {"save_as_external_data": True, "location": data_path.name, "size_threshold": 0}
    onnx.save(onnx.load(path), path, **options)
    weights = data_path.read_bytes()
    assert "is an input" in get_error_line("compile", path, data_path)
    assert data_path.read_bytes() == weights


def test_truncated_tensor_is_rejected(save_model, get_error_line, tmp_path):
    def truncate_tensor(model):
        model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-8]

    path = save_model(edit=truncate_tensor)
    assert "tensor 'w'" in get_error_line("compile", path, tmp_path / "out.onnx")


def test_unsorted_nodes_are_accepted(build_network, rng):
    model, x = build_network(BODY, (1, 3, 4, 4), w=(48, 3)), rng.standard_normal(48)
    expected = Propagator(compile_network(model))(x, 0.1).covariance
    model.graph.node.reverse()
    np.testing.assert_array_equal(Propagator(compile_network(model))(x, 0.1).covariance, expected)


def test_newer_compiled_format_is_rejected(build_network):
    compiled = compile_network(build_network("y = Relu(x)", (1, 2)))
    onnx.helper.set_model_props(compiled, {"ql_tracker.version": "2"})
    with pytest.raises(InputError, match="format version 2"):
        Propagator(compiled)


def test_failed_check_keeps_the_previous_report(save_model, tmp_path, monkeypatch):
    def fail_to_write(*_, **__):
        raise OSError("No space left on device")

    np.save(tmp_path / "x.npy", np.ones(48))
    output_directory = tmp_path / "report"
    output_directory.mkdir()
    (output_directory / "errors.png").write_bytes(b"old")
    arguments = [save_model(), tmp_path / "x.npy", "--noise-std", 1, "--out", output_directory]
    monkeypatch.setattr("pathlib.Path.write_text", fail_to_write)
    assert main(["check", *map(str, arguments), "--samples", "200"]) == 1
    assert [path.read_bytes() for path in output_directory.iterdir()] == [b"old"]
