"""Models as onnxruntime's quantiser writes them."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import axlane


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_lstm_is_within_the_rounding_of_its_activations(tmp_path, per_channel):
    from onnxruntime.quantization import quantize_dynamic

    random, helper = np.random.default_rng(0), onnx.helper
    shapes = {"w": (2, 24, 5), "r": (2, 24, 6), "b": (2, 48)}
    stored = [
        onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32) / 2, name)
        for name, shape in shapes.items()
    ]
    node = helper.make_node("LSTM", ["x", *shapes], ["y"], "lstm", hidden_size=6, direction="bidirectional")
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["T", 3, 5])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["T", 2, 3, 6])
    graph = helper.make_graph([node], "lstm", [x], [y], stored)
    path = tmp_path / "quantized.onnx"
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    # The full range saturates in onnxruntime on CPUs without VNNI.
    quantize_dynamic(model, path, per_channel=per_channel, reduce_range=True)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["DynamicQuantizeLSTM"]

    feeds, session = {"x": random.standard_normal((7, 3, 5), np.float32)}, axlane.Session(path)
    session.record_kernels()
    [found], [expected] = session.run(None, feeds), ort.InferenceSession(path).run(None, feeds)
    assert np.abs(expected).max() > 0.5
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert not [name for name in session.used_kernel_names() if name.endswith("_portable")]
