"""A model's files, changed or named as outputs while it is in use."""

import multiprocessing
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import axlane

# Large enough for its file to be mapped.
TABLE = np.arange(1 << 22, dtype=np.float32).reshape(-1, 16)


def lookup() -> axlane.Program:
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "ids"], ["rows"])],
        "lookup",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["n"])],
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, ["n", 16])],
        [numpy_helper.from_array(TABLE, "table")],
    )
    return axlane.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString())


def finds(session: axlane.Session, row: int) -> bool:
    return np.array_equal(session.run(None, {"ids": np.array([row])})[0][0], TABLE[row])


def test_a_session_outlasts_its_file_here_and_in_a_forked_child(tmp_path: Path) -> None:
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    lookup().save_onnx(first)
    shutil.copy(first, second)
    here, forked = axlane.Session(first), axlane.Session(second)
    assert finds(here, 0)
    first.write_bytes(b"")
    assert finds(here, 200_000)

    def in_child() -> None:
        own = axlane.Session(second)
        second.write_bytes(b"")
        sys.exit(not (finds(forked, 200_000) and finds(own, 100_000)))

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert finds(forked, 200_000)
    assert finds(axlane.Session(pickle.loads(pickle.dumps(lookup()))), 200_000)


def test_a_save_spares_the_weights_in_use(tmp_path: Path) -> None:
    model, data = tmp_path / "m.onnx", tmp_path / "m.onnx.data"
    lookup().save_onnx(model, external_data=True)
    program = axlane.load(model)
    for save in (program.save, program.save_onnx):
        with pytest.raises(axlane.Error, match="would destroy the weights of"):
            save(data)
    assert finds(axlane.Session(model), 200_000)
    program.save_onnx(model, external_data=True)
    assert finds(axlane.Session(model), 200_000)
