"""`axlane.onnxruntime` beside the real one. What is marked with `both` holds for each."""

import json
import os
import queue
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import axlane
import axlane.onnxruntime as ours

both = pytest.mark.parametrize("ort", [onnxruntime, ours], ids=["real", "ours"])
HEADER = '<ir_version: 10, opset_import: ["" : 21], '
HEADER += 'producer_name: "tides", domain: "org.tides", model_version: 7, doc_string: "Sums"'
X = np.float32([[1, 2, 3], [4, 5, 6]])


def model(
    graph="(float[N, 3] x, int64[1] k = {2}) => (float[N, 3] y, float[N, M] top) { y = Neg(x) top, at = TopK(x, k) }",
):
    parsed = onnx.parser.parse_model(f"{HEADER}> main {graph}")
    onnx.helper.set_model_props(parsed, {"character": "a\nb", "onnx.infer": "none"})
    parsed.graph.doc_string = "Body"
    return parsed


def session(ort, *graph, options=None):
    return ort.InferenceSession(model(*graph).SerializeToString(), options, providers=["CPUExecutionProvider"])


def described(ports):
    return [(port.name, port.shape, port.type) for port in ports]


@both
def test_a_model_describes_itself(ort, tmp_path):
    parsed = model()
    parsed.graph.input.append(onnx.helper.make_tensor_value_info("spare", onnx.TensorProto.BOOL, ["?", None, "N"]))
    parsed.graph.input.append(onnx.helper.make_tensor_value_info("open", onnx.TensorProto.STRING, None))
    onnx.save(parsed, tmp_path / "m.onnx")
    own = ort.InferenceSession(tmp_path / "m.onnx")
    assert described(own.get_inputs()) == [
        ("x", ["N", 3], "tensor(float)"),
        ("spare", ["?", None, "N"], "tensor(bool)"),
        ("open", [], "tensor(string)"),
    ]
    assert described(own.get_outputs())[0] == ("y", ["N", 3], "tensor(float)")
    assert described(own.get_overridable_initializers()) == [("k", [1], "tensor(int64)")]
    meta = own.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.version, meta.description) == ("tides", "org.tides", 7, "Sums")
    assert (meta.graph_name, meta.graph_description, meta.custom_metadata_map) == (
        "main",
        "Body",
        {"character": "a\nb", "onnx.infer": "none"},
    )
    assert (own.get_providers(), ort.get_device()) == (["CPUExecutionProvider"], "CPU")


@both
def test_feeds_may_be_lists_and_values(ort):
    own, value = session(ort), ort.OrtValue.ortvalue_from_numpy(X)
    assert own.run(["top"], {"x": [[1, 2, 3]], "k": np.array([1])})[0].tolist() == [[3]]
    assert (
        own.run([], {"x": value})[0].tolist()
        == own.run_with_ort_values(["y"], {"x": value})[0].numpy().tolist()
        == (-X).tolist()
    )
    assert (value.shape(), value.data_type(), value.element_type(), value.data_ptr()) == (
        [2, 3],
        "tensor(float)",
        1,
        X.ctypes.data,
    )


@both
def test_bound_memory_is_read_and_written_in_each_run(ort):
    own, x, y = session(ort), X.copy(), np.zeros_like(X)
    binding = own.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("top")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x += 1
    own.run_with_iobinding(binding)
    assert (y.tolist(), binding.copy_outputs_to_cpu()[0].tolist()) == ((-x).tolist(), [[4, 3], [7, 6]])
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32))
    with pytest.raises(Exception, match=r"shape|does not fit"):
        own.run_with_iobinding(binding)


@both
def test_a_run_on_another_thread_calls_back(ort):
    options, heard = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    own = session(ort, options=options)
    own.run_async(["y"], {"x": X}, lambda *outcome: heard.put(outcome), "tag")
    (y,), tag, failure = heard.get(timeout=60)
    assert (y.tolist(), tag, failure) == ((-X).tolist(), "tag", "")


@both
def test_terminate_ends_a_run(ort):
    body = "b (int64 i, bool c, float s) => (bool d, float t) { d = Identity(c) t = Sin(s) }"
    own, options = (
        session(ort, f"(int64 n, float x) => (float y) {{ y = Loop<body = {body}>(n, , x) }}"),
        ort.RunOptions(),
    )
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail):
        own.run(None, {"n": np.array(2**40), "x": np.array(1, np.float32)}, options)


@both
def test_mistakes_raise_the_same_classes(ort, tmp_path):
    errors, own = ort.capi.onnxruntime_pybind11_state, session(ort)
    for kind, mistake in [
        (errors.NoSuchFile, lambda: ort.InferenceSession("hf:some/model")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(b"<html>")),
        (errors.InvalidArgument, lambda: own.run(None, {"x": X.astype(float)})),
        (errors.InvalidArgument, lambda: own.run(None, {"x": X[0]})),
        (errors.InvalidArgument, lambda: own.run(None, {"x": X, "z": X})),
        (errors.InvalidArgument, lambda: own.run(["z"], {"x": X})),
        (ValueError, lambda: own.run(None, {})),
        (errors.Fail, lambda: own.run(None, {"x": X, "k": np.array([9])})),
        (AttributeError, lambda: setattr(ort.SessionOptions(), "threads", 1)),
    ]:
        with pytest.raises(kind):
            mistake()
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ort.InferenceSession(
            model().SerializeToString(), providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
        )


def test_options_take_effect_or_are_refused(tmp_path):
    options = ours.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.enable_profiling = 3, False, True
    options.profile_file_prefix, options.optimized_model_filepath = str(tmp_path / "p"), str(tmp_path / "o.onnx")
    options.add_initializer("k", ours.OrtValue.ortvalue_from_numpy(np.array([1])))
    options.add_free_dimension_override_by_name("N", 2)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    own = session(ours, options=options)
    assert (
        own.run(["top"], {"x": X})[0].tolist()
        == onnxruntime.InferenceSession(tmp_path / "o.onnx").run(["top"], {"x": X})[0].tolist()
        == [[3], [6]]
    )
    assert (own.axlane_session.threads, own.axlane_session.io_arena.retained_size, own.get_inputs()[0].shape) == (
        3,
        0,
        [2, 3],
    )
    with open(own.end_profiling()) as trace:
        assert any("dur" in event for event in json.load(trace))
    for refused in [
        lambda: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: options.register_custom_ops_library("a.so"),
    ]:
        with pytest.raises(axlane.Error, match="axlane cannot"):
            refused()


SCRIPT = """
import importlib.metadata, sys
import onnxruntime, axlane, neighbour
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InferenceSession
from onnxruntime.capi.onnxruntime_inference_collection import OrtValue
assert onnxruntime is axlane.onnxruntime and InferenceSession is onnxruntime.InferenceSession
print(__name__, importlib.metadata.version("onnxruntime"), *sys.argv[1:])
"""


@pytest.mark.parametrize("has_real", [False, True])
def test_a_script_gets_this_module(tmp_path, has_real):
    (tmp_path / "neighbour.py").write_text("import onnxruntime.quantization" * has_real)
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "site").mkdir()
    for package in [axlane, np]:
        for part in os.scandir(os.path.dirname(package.__path__[0])):
            if part.name.startswith(package.__name__):
                (tmp_path / "site" / part.name).symlink_to(part)
    line = [
        sys.executable,
        *([] if has_real else ["-S"]),
        "-m",
        "axlane.onnxruntime",
        tmp_path / "script.py",
        "-m",
        "--help",
    ]
    printed = subprocess.check_output(line, text=True, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert printed == f"__main__ {ours.__version__} -m --help\n"
