"""Write the ONNX standard's own operator tests, as the onnx package defines them, to OUT_DIR.

Usage: python make_node_cases.py OUT_DIR [VERSION]
Each case becomes OUT_DIR/NAME/model.onnx and OUT_DIR/NAME/test_data_set_K/{input,output}_N.pb.
It fails if the onnx package is not of VERSION.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


def to_proto(value: Any, info: onnx.ValueInfoProto) -> Any:
    if isinstance(value, onnx.TensorProto):
        return value
    kind = info.type.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.from_list(value, info.name)
    if kind == "optional_type":
        return numpy_helper.from_optional(value, info.name)
    if kind == "map_type":
        return numpy_helper.from_dict(value, info.name)
    return numpy_helper.from_array(np.asarray(value), info.name)


def main() -> None:
    if sys.argv[2:] not in ([], [onnx.__version__]):
        sys.exit(f"onnx is version {onnx.__version__}, expected {sys.argv[2]}")
    warnings.simplefilter("ignore")
    cases = collect_testcases()
    for case in cases:
        folder = Path(sys.argv[1]) / case.name
        assert case.model is not None and case.data_sets is not None
        graph = case.model.graph
        for number, (inputs, outputs) in enumerate(case.data_sets):
            data = folder / f"test_data_set_{number}"
            data.mkdir(parents=True, exist_ok=True)
            for kind, values, infos in (("input", inputs, graph.input), ("output", outputs, graph.output)):
                for index, (value, info) in enumerate(zip(values, infos, strict=False)):
                    (data / f"{kind}_{index}.pb").write_bytes(to_proto(value, info).SerializeToString())
        onnx.save(case.model, folder / "model.onnx")
    print("wrote", len(cases), "cases")


if __name__ == "__main__":
    main()
