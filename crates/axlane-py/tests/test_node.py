"""The WebAssembly example, in Node.js, against native results."""

import base64
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import axlane
from models import CASES
from networks import convnet, minilm

ROOT = Path(__file__).parents[3]
TYPES = {"float32": "f32", "float64": "f64", "float16": "f16", "bool": "bool"}
TYPES |= {f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ["int", "uint"] for bits in [8, 16, 32, 64]}

pytestmark = pytest.mark.network


@pytest.fixture(scope="module")
def module():
    return subprocess.run([ROOT / ".ci" / "wasm"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def run_in_node(module, folder, model, feeds):
    written = {
        name: {"type": TYPES[x.dtype.name], "dims": x.shape, "data": base64.b64encode(x.tobytes()).decode()}
        for name, x in feeds.items()
    }
    (folder / "inputs.json").write_text(json.dumps(written))
    command = ["node", ROOT / "examples" / "node" / "run.mjs", module, model, folder / "inputs.json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def assert_as_native(module, folder, model, feeds):
    done = run_in_node(module, folder, model, feeds)
    assert done.returncode == 0, done.stderr
    answer, session = json.loads(done.stdout), axlane.Session(model)
    assert answer["simd"] == "wasm"
    for output, expected in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        found = answer["outputs"][output.name]
        values = np.frombuffer(base64.b64decode(found["data"]), expected.dtype).reshape(found["dims"])
        assert (found["type"], values.shape) == (TYPES[expected.dtype.name], expected.shape)
        largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
        np.testing.assert_allclose(values, expected, rtol=0, atol=1e-4 * largest, err_msg=output.name)


def test_minilm(module, tmp_path):
    assert_as_native(module, tmp_path, *minilm())


def test_mobilenet(module, tmp_path):
    assert_as_native(module, tmp_path, *convnet("mobilenet_v2", tmp_path))


@pytest.mark.parametrize("case", sorted(path.parent.name for path in CASES.glob("*/model.onnx")))
def test_regression_cases(module, tmp_path, case):
    model, data = tmp_path / "model.onnx", CASES / case / "test_data_set_0"
    onnx.save(onnx.load(CASES / case / "model.onnx"), model)
    inputs = enumerate(axlane.Session(model).get_inputs())
    feeds = {x.name: onnx.numpy_helper.to_array(onnx.load_tensor(data / f"input_{at}.pb")) for at, x in inputs}
    assert_as_native(module, tmp_path, model, feeds)


def test_errors_are_exceptions(module, tmp_path):
    done = run_in_node(module, tmp_path, CASES / "conv_asymmetric_pads" / "model.onnx", {})
    assert "Error: missing input" in done.stderr
