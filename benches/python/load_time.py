"""Processor time of `axlane run` on generated graphs of several sizes, to show that loading is linear.

python benches/python/load_time.py target/release/axlane [--nodes 10000 100000] [--graphs chain wide]
"""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

GRAPHS = ["chain", "layers", "wide", "outputs", "projections", "branches"]


def declare(name: str, shape: Any = None, dtype: int = TensorProto.FLOAT) -> Any:
    return helper.make_tensor_value_info(name, dtype, shape)


def make_model(graph: str, count: int) -> Any:
    """About `count` nodes that read `v0` and `c`."""
    random = np.random.default_rng(0)
    nodes: list[Any] = []
    weights = [numpy_helper.from_array(np.array([-1, 2, 2]), "heads")]

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"v{len(nodes) + 1}"], **attributes))
        return f"v{len(nodes)}"

    def weight(*shape: int) -> str:
        weights.append(numpy_helper.from_array(random.random(shape, np.float32) / 4, f"w{len(weights)}"))
        return f"w{len(weights) - 1}"

    def branch(operator: str, x: str) -> Any:
        return helper.make_graph([helper.make_node(operator, [x], [operator])], operator, [], [declare(operator)])

    ends = ["v0"]
    if graph == "chain":
        for index in range(count):
            ends = [add(["Tanh", "Neg", "Softmax", "Relu"][index % 4], ends[0])]
    elif graph == "layers":
        for _ in range(count // 2):
            ends = [add("Add", add("MatMul", ends[0], weight(4, 4)), weight(4))]
    elif graph == "branches":
        for _ in range(count // 3):
            ends = [add("If", "c", then_branch=branch("Tanh", ends[0]), else_branch=branch("Neg", ends[0]))]
    elif graph == "projections":
        ends = [add("Reshape", add("MatMul", "v0", weight(4, 4)), "heads") for _ in range(count // 2)]
    else:
        ends = [add("Mul", "v0", weight(4)) for _ in range(count)]
    if graph in ("wide", "projections"):
        ends = [add("Concat", *ends, axis=1)]

    inputs = [declare("v0", ["batch", 4]), declare("c", [], TensorProto.BOOL)]
    body = helper.make_graph(nodes, graph, inputs, [declare(end) for end in ends], weights)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 18)])


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axlane", type=Path, help="the built command")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    arguments = parser.parse_args()
    flags = ["-i", "v0=x.npy", "-i", "c=c.npy", "--outputs", "out.safetensors", "--threads", "1"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "x.npy", np.ones((2, 4), np.float32))
        np.save(folder / "c.npy", np.array(True))
        for graph in arguments.graphs:
            for count in arguments.nodes:
                (folder / "model.onnx").write_bytes(make_model(graph, count).SerializeToString())
                before = children_seconds()
                subprocess.run([arguments.axlane.resolve(), "run", "model.onnx", *flags], cwd=folder, check=True)
                seconds = children_seconds() - before
                print(f"{graph:12}{count:8} nodes{seconds:8.2f} s{1e6 * seconds / count:7.0f} us a node", flush=True)


if __name__ == "__main__":
    main()
