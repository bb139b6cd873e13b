"""ONNX weights that are quantised in blocks: they give onnxruntime's results, and stay as small as they are."""

import gguf
import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

import axlane
from gguf_files import random_blocks

MICROSOFT = "com.microsoft"


def model(nodes, feeds, stored, opset=21):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["rows", *x.shape[1:]])
        for name, x in feeds.items()
    ]
    weights = [numpy_helper.from_array(x, name) for name, x in stored.items() if x is not None]
    graph = helper.make_graph(nodes, "blocks", inputs, [helper.make_empty_tensor_value_info("y")], weights)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10 if opset < 24 else 13).SerializeToString()


def one_node(operator, feeds, stored, **settings):
    inputs = [*feeds, *(name if x is not None else "" for name, x in stored.items())]
    return model([helper.make_node(operator, inputs, ["y"], domain=MICROSOFT, **settings)], feeds, stored)


def run(source, feeds, **options):
    """The result, and the names of the kernels."""
    session = axlane.Session(source, **options)
    session.record_kernels()
    return session.run(None, feeds)[0], " ".join(session.used_kernel_names())


def reference(source, feeds):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    return ort.InferenceSession(source, options).run(None, feeds)[0]


def assert_close(found, expected, share=1e-5):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def check(source, feeds, encoding, tmp_path, expected=None, share=1e-5, operator=None):
    """Loaded, saved and exported, it runs on weights in `encoding`."""
    expected = reference(source, feeds) if expected is None else expected
    program = axlane.load(source)
    program.save(tmp_path / "saved.json")
    exported = program.to_onnx()
    onnx.checker.check_model(exported)
    assert operator is None or operator in [node.op_type for node in onnx.load_from_string(exported).graph.node]
    assert_close(reference(exported, feeds), expected, share)
    for form in [source, tmp_path / "saved.json", *([exported] if operator else [])]:
        found, kernels = run(form, feeds)
        assert_close(found, expected, share)
        assert f"_{encoding}_" in kernels
    assert_close(run(source, feeds, registry=axlane.Registry(portable=True))[0], expected, share)


def n_bits(bits=4, block=32, depth=96, zeros=None, rows=3, dtype=np.float32, groups=False, **settings):
    random, width, blocks = np.random.default_rng(0), 37, -(-depth // block)
    zero_points = {
        None: None,
        "codes": random.integers(0, 256, (width, -(-blocks * bits // 8)), np.uint8),
        "floats": random.uniform(0, 2**bits, (width, blocks)).astype(dtype),
    }
    stored = {
        "codes": random.integers(0, 256, (width, blocks, block * bits // 8), np.uint8),
        "scales": random.normal(0, 0.1, (width, blocks)).astype(dtype),
        "zeros": zero_points[zeros],
        "groups": random.permutation(np.arange(depth, dtype=np.int32) // block) if groups else None,
        "bias": random.normal(0, 1, width).astype(dtype),
    }
    feeds = {"x": random.normal(0, 1, (rows, 2, depth)).astype(dtype)}
    return one_node("MatMulNBits", feeds, stored, K=depth, N=width, bits=bits, block_size=block, **settings), feeds


@pytest.mark.parametrize(("bits", "zeros"), [(b, z) for b in (2, 4, 8) for z in (None, "codes")] + [(4, "floats")])
@pytest.mark.parametrize(("block", "depth", "rows"), [(32, 96, 1), (16, 48, 3), (128, 576, 2), (64, 101, 9)])
def test_matmul_n_bits(tmp_path, bits, zeros, block, depth, rows):
    check(*n_bits(bits, block, depth, zeros, rows), f"uint{bits}", tmp_path, operator="MatMulNBits")


@pytest.mark.parametrize("zeros", [None, "floats"])
def test_g_idx_names_the_blocks(tmp_path, zeros):
    check(*n_bits(zeros=zeros, groups=True), "uint4", tmp_path, operator="MatMulNBits")


def test_g_idx_picks_packed_zero_points_too(tmp_path):
    """onnxruntime ignores them, against its own definition, so it is given them as floats."""
    source, feeds = n_bits(zeros="codes", groups=True)
    unpacked = onnx.load_from_string(source)
    [zeros] = [x for x in unpacked.graph.initializer if x.name == "zeros"]
    codes = (numpy_helper.to_array(zeros)[..., None] >> [0, 4] & 15).reshape(37, 4)[:, :3]
    zeros.CopyFrom(numpy_helper.from_array(codes.astype(np.float32), "zeros"))
    check(source, feeds, "uint4", tmp_path, reference(unpacked.SerializeToString(), feeds))


def test_a_block_that_does_not_exist_is_an_error():
    source, feeds = n_bits(groups=True)
    with pytest.raises(axlane.Error, match="index 3 is out of range"):
        run(axlane.load(source).with_banks({"groups": np.full(96, 3, np.int32)}), feeds)


def test_half_precision_stays_compressed(tmp_path):
    check(*n_bits(dtype=np.float16, zeros="codes"), "uint4", tmp_path, share=3e-3, operator="MatMulNBits")


@pytest.mark.parametrize(("bits", "zeros", "rows"), [(4, None, 1), (4, "floats", 9), (8, "codes", 9), (2, "codes", 2)])
def test_only_accuracy_level_4_rounds_the_activations(bits, zeros, rows):
    source, feeds = n_bits(bits, zeros=zeros, rows=rows)
    exact = reference(source, feeds)
    for level in range(4):
        assert_close(run(n_bits(bits, zeros=zeros, rows=rows, accuracy_level=level)[0], feeds)[0], exact)
    source, _ = n_bits(bits, zeros=zeros, rows=rows, accuracy_level=4)
    assert_close(run(source, feeds, byte_activations=False)[0], exact)
    rounded, kernels = run(source, feeds)
    assert_close(rounded, exact, 0.02)
    assert any(f"gemm_{unit}_" in kernels for unit in ["bytes", "crossed", "vnni", "dot"])
    np.testing.assert_array_equal(run(axlane.load(source).to_onnx(), feeds)[0], rounded)


def test_weights_can_be_supplied_and_an_empty_one_leaves_the_bias():
    source, feeds = n_bits()
    stored = {x.name: numpy_helper.to_array(x) for x in onnx.load_from_string(source).graph.initializer}
    found = run(source, feeds | {"scales": 2 * stored["scales"]})[0]
    assert_close(found - stored["bias"], 2 * (reference(source, feeds) - stored["bias"]))
    empty = {"codes": np.zeros((0, 3, 16), np.uint8), "scales": stored["scales"], "z": None, "g": None}
    source = one_node("MatMulNBits", feeds, empty | {"bias": stored["bias"]}, K=96, N=37, block_size=32)
    assert_close(run(source, feeds)[0], reference(source, feeds))


@pytest.mark.parametrize(("kind", "encoding"), [(0, "fp4"), (1, "nf4")])
@pytest.mark.parametrize(("depth", "transposed"), [(128, 1), (96, 1), (96, 0), (33, 1)])
def test_matmul_bnb4(tmp_path, kind, encoding, depth, transposed):
    random, width = np.random.default_rng(0), 21
    stored = {
        "codes": random.integers(0, 256, (width * depth + 1) // 2, np.uint8),
        "scales": random.uniform(0.1, 1, -(-width * depth // 64)).astype(np.float32),
    }
    feeds = {"x": random.normal(0, 1, (3, depth if transposed else width)).astype(np.float32)}
    source = one_node("MatMulBnb4", feeds, stored, K=depth, N=width, block_size=64, quant_type=kind, transB=transposed)
    eye = {"x": np.eye(depth, dtype=np.float32)}
    weights = reference(one_node("MatMulBnb4", eye, stored, K=depth, N=width, block_size=64, quant_type=kind), eye)
    expected = feeds["x"] @ (weights if transposed else weights.T)
    operator = "MatMulBnb4" if transposed and depth % 2 == 0 else None
    # Rows that start inside a byte are expanded.
    check(source, feeds, "f32" if depth % 2 else encoding, tmp_path, expected, operator=operator)


@pytest.mark.parametrize(
    ("dtype", "bits", "encoding"),
    [(np.uint8, 4, "uint4"), (np.uint8, 8, "uint8"), (ml_dtypes.int4, 4, "int4"), (ml_dtypes.uint4, 4, "uint4")],
)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized(tmp_path, dtype, bits, encoding, has_zeros):
    random, per_element = np.random.default_rng(0), 8 // bits if dtype == np.uint8 else 1

    def codes(count):
        return random.integers(0, 256, (50, count // per_element), np.uint8).astype(dtype)

    stored = {"table": codes(64), "scales": random.normal(0, 1, (50, 4)).astype(np.float32)}
    stored |= {"zeros": codes(4)} if has_zeros else {}
    feeds, inputs = {"ids": np.array([[49, 0, -2]], np.int32)}, ["table", "ids", *list(stored)[1:]]
    node = helper.make_node("GatherBlockQuantized", inputs, ["y"], domain=MICROSOFT, bits=bits, block_size=16)
    operator = "GatherBlockQuantized" if dtype == np.uint8 else None
    check(model([node], feeds, stored), feeds, encoding, tmp_path, operator=operator)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize(("axis", "has_zeros", "depth"), [(0, False, 96), (0, True, 96), (0, True, 77), (1, True, 96)])
def test_blocked_dequantize_linear(tmp_path, dtype, axis, has_zeros, depth):
    random, shape = np.random.default_rng(0), [depth, 160]
    blocks = [-(-size // 32) if place == axis else size for place, size in enumerate(shape)]
    stored = {"codes": random.integers(0, 256, shape, np.uint8).astype(dtype)}
    stored["scales"] = random.normal(0, 1, blocks).astype(np.float32)
    stored |= {"zeros": random.integers(0, 256, blocks, np.uint8).astype(dtype)} if has_zeros else {}
    feeds = {"x": random.normal(0, 1, (2, depth)).astype(np.float32)}
    nodes = [
        helper.make_node("DequantizeLinear", list(stored), ["w"], axis=axis, block_size=32),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    spread = {name: np.repeat(x.astype(np.float32), 32, axis)[:depth] for name, x in list(stored.items())[1:]}
    weights = (stored["codes"].astype(np.float32) - spread.get("zeros", 0)) * spread["scales"]
    encoding = np.dtype(dtype).name
    check(model(nodes, feeds, stored), feeds, encoding, tmp_path, feeds["x"] @ weights, operator="DequantizeLinear")


FORMATS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]


@pytest.mark.parametrize("name", FORMATS)
def test_dequantize_packed_is_exact_here_and_when_exported(name):
    kind, shape = gguf.GGMLQuantizationType[name.upper()], (400, 512)
    blocks = random_blocks(shape, kind, np.random.default_rng(0))
    nodes = [
        helper.make_node("DequantizePacked", ["blocks"], ["w"], format=f"gguf:{name}", shape=shape),
        helper.make_node("Gather", ["w", "ids"], ["y"]),
    ]
    feeds, expected = {"ids": np.arange(400)}, gguf.quants.dequantize(blocks, kind)
    source = model(nodes, feeds, {"blocks": blocks.ravel()}, opset=29)
    usual, oldest, newest = (axlane.load(source).to_onnx(opset=opset) for opset in (None, 18, 29))
    for form in [source, usual, oldest, newest]:
        found, kernels = run(form, feeds)
        np.testing.assert_array_equal(found, expected)
        assert f"lookup_{name}" in kernels
    for form in [usual, oldest, newest]:
        onnx.checker.check_model(form, full_check=True)
        assert len(form) < blocks.size + 60_000
    for form in [usual, oldest]:
        np.testing.assert_array_equal(reference(form, feeds), expected)
    assert b"DequantizePacked" in newest


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "gguf:mxfp4", "shape": [32]}, '"gguf:mxfp4" is not supported'),
        ({"format": "gguf:q4_0", "shape": [2, 16]}, "rows of 16 are not whole blocks"),
        ({"format": "gguf:q4_0", "shape": [2, 32]}, "reshape"),
        ({"format": "gguf:q4_0", "shape": [-1, 32]}, "no negative size"),
    ],
)
def test_dequantize_packed_names_what_is_wrong(settings, message):
    node = helper.make_node("DequantizePacked", ["blocks"], ["y"], **settings)
    with pytest.raises(axlane.Error, match=message):
        axlane.load(model([node], {}, {"blocks": np.zeros(18, np.uint8)}, opset=29))


def test_a_cache_that_grows_is_copied_once_into_memory_that_is_reused():
    random, empty = np.random.default_rng(0), np.zeros((1, 2, 0, 16), np.float32)
    names = ["qkv", "", "", "keys", "values", "last", "total"]
    node = helper.make_node(
        "GroupQueryAttention", names, ["y", "new_keys", "new_values"], domain=MICROSOFT, num_heads=4, kv_num_heads=2
    )
    shapes = {"qkv": [1, "time", 128], "keys": [1, 2, "past", 16], "values": [1, 2, "past", 16]}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    inputs += [helper.make_tensor_value_info(name, TensorProto.INT32, [1]) for name in ["last", "total"]]
    graph = helper.make_graph([node], "step", inputs, [helper.make_empty_tensor_value_info(y) for y in node.output])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    source = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    ours, theirs, cache = axlane.Session(source, threads=1), ort.InferenceSession(source), [empty, empty]
    for time in [2100, *[1] * 20]:
        total = cache[0].shape[2] + time
        feeds = {"qkv": random.normal(0, 1, (1, time, 128)).astype(np.float32), "keys": cache[0], "values": cache[1]}
        feeds |= {"last": np.int32([total - 1]), "total": np.int32([total])}
        found, *cache = ours.run(None, feeds)
        for own, expected in zip([found, *cache], theirs.run(None, feeds), strict=True):
            assert_close(own, expected)
    assert ours.io_arena.allocated_size < 10 * cache[0].nbytes
    fresh = axlane.Session(source, threads=1)
    fresh.run(None, feeds)
    assert fresh.execution_arena.peak_leased_size < cache[0].nbytes
