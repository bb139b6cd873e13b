"""Write small ONNX cases of loops, sequences and optional values, with onnxruntime's results.

Usage: python make_control_cases.py crates/axlane-onnx/tests/control
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from make_node_cases import to_proto

RANDOM = np.random.default_rng(0)
YES, NO = np.array(True), np.array(False)


def floats(*shape: int) -> Any:
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(values: Any) -> Any:
    return np.array(values, np.int64)


def cases() -> Iterator[tuple[str, int, str, list[list[Any]]]]:
    """Each case's name, opset, graph, and the inputs of each of its runs."""
    yield (
        "loop_grows_and_stops",
        18,
        """(int64 limit, bool go, float[N] x, float most) => (float[?] all, float[?, 2] pairs, float[?] sums) {
            all, pairs, sums = Loop(limit, go, x) <body = b (int64[1] i, bool c, float[?] seen)
                    => (bool more, float[?] next, float[2] pair, float sum) {
                number = Cast<to = 1>(i)
                next = Concat<axis = 0>(seen, number)
                start = Constant<value_ints = [-2]>()
                length = Shape(next)
                pair = Slice(next, start, length)
                sum = ReduceSum<keepdims = 0>(next)
                more = Less(sum, most)
            }>
        }""",
        [
            [ints(limit), go, floats(size), np.array(most, np.float32)]
            for limit, go, size, most in [(5, YES, 1, 99), (50, YES, 3, 12), (0, YES, 2, 9), (4, NO, 2, 9)]
        ],
    )
    yield (
        "loops_and_branches_nested",
        18,
        """(int64 limit, float[B, 2] x) => (float[B, 2] y) <float[2, 2] w = {0.5, -1, 0.25, 0.75}, bool yes = {1}> {
            shift = Tanh(x)
            y = Loop(limit, yes, x) <body = b (int64 iteration, bool c, float[B, 2] h) => (bool d, float[B, 2] out) {
                d = Identity(c)
                two = Constant<value_int = 2>()
                rest = Mod(iteration, two)
                odd = Cast<to = 9>(rest)
                out = If(odd) <then_branch = t () => (float[B, 2] shifted) {
                    shifted = Add(h, shift)
                }, else_branch = e () => (float[B, 2] repeated) {
                    repeated = Loop(iteration, "", h) <body = b (int64 j, bool p, float[B, 2] g)
                            => (bool q, float[B, 2] product) {
                        q = Identity(p)
                        product = MatMul(g, w)
                    }>
                }>
            }>
        }""",
        [[ints(5), floats(3, 2)], [ints(3), floats(1, 2)]],
    )
    step = """body = b (float[2] state, float[2] u, float[2] v) => (float[2] next, float[2] out) {
        scaled = Mul(state, u)
        next = Add(scaled, v)
        out = Sub(next, offset)
    }"""
    yield (
        "scan_axes_and_directions",
        18,
        f"""(float[2] first, float[2, T] a, float[S, 2] b, float[2] offset) => (float[2] last, float[2, T] all) {{
            last, all = Scan(first, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_output_axes = [1],
                scan_input_directions = [0, 1], scan_output_directions = [1], {step}>
        }}""",
        [[floats(2), floats(2, steps), floats(steps, 2), floats(2)] for steps in (5, 1)],
    )
    yield (
        "scan_opset8_lengths",
        8,
        f"""(int64[B] lengths, float[B, 2] first, float[B, T, 2] a, float[B, T, 2] b, float[2] offset)
                => (float[B, 2] last, float[B, T, 2] all) {{
            last, all = Scan(lengths, first, a, b) <num_scan_inputs = 2, directions = [0, 1], {step}>
        }}""",
        [[ints([4, 1, 3]), floats(3, 2), floats(3, 4, 2), floats(3, 4, 2), floats(2)]],
    )
    yield (
        "sequence_edits",
        18,
        """(seq(float[?, 2]) list, float[N, 2] x, int64 place)
                => (seq(float[?, 2]) longer, seq(float[?, 2]) shorter, float[?, 2] picked, int64 count,
                    float[?, 2] joined, float[N, 2] second) {
            longer = SequenceInsert(list, x, place)
            shorter = SequenceErase(longer, place)
            picked = SequenceAt(longer, place)
            count = SequenceLength(shorter)
            joined = ConcatFromSequence<axis = 0>(longer)
            square = Mul(x, x)
            three = SequenceConstruct(x, square, joined)
            two = SequenceErase(three)
            last = Constant<value_int = -1>()
            second = SequenceAt(two, last)
        }""",
        [
            [[floats(rows, 2) for rows in sizes], floats(2, 2), ints(place)]
            for sizes, place in [((1, 0, 3), 1), ((1, 3), -1), ((1, 3), 2), ((), 0)]
        ],
    )
    yield (
        "sequence_splits",
        18,
        """(float[2, N, 2] x, int64[K] lengths, int64 each)
                => (seq(float[2, ?, 2]) uneven, seq(float[2, ?, 2]) chunks, seq(float[2, 2]) rows,
                    float[2, N, 2] whole, float[2, 2, N] stacked, float[2, ?] wide, float[1, N, 2] half) {
            uneven = SplitToSequence<axis = 1>(x, lengths)
            chunks = SplitToSequence<axis = -2>(x, each)
            rows = SplitToSequence<axis = 1, keepdims = 0>(x)
            whole = ConcatFromSequence<axis = 1>(uneven)
            stacked = ConcatFromSequence<axis = -1, new_axis = 1>(rows)
            wide = ConcatFromSequence<axis = 1>(rows)
            halves = SplitToSequence(x)
            one = Constant<value_int = 1>()
            half = SequenceAt(halves, one)
        }""",
        [[floats(2, 5, 2), ints([1, 0, 3, 1]), ints(2)], [floats(2, 2, 2), ints([2]), ints(7)]],
    )
    yield (
        "sequences_in_bodies",
        18,
        """(int64 limit, seq(float[?]) list, float[1] x)
                => (seq(float[?]) history, float[?, 1] states, seq(float[?]) scaled, seq(int64[1]) sizes) {
            none = SequenceEmpty()
            history, appended, last = Loop(limit, "", list, none, x) <body = b (
                    int64 i, bool c, seq(float[?]) old, seq(float) before, float[1] h)
                    => (bool d, seq(float[?]) new, seq(float) after, float[1] next) {
                d = Identity(c)
                earlier = SequenceAt(old, i)
                sum = ReduceSum(earlier)
                next = Add(h, sum)
                after = SequenceInsert(before, next)
                is_low = Less(next, x)
                new = If(is_low) <then_branch = t () => (seq(float[?]) a) {
                    longer = Concat<axis = 0>(earlier, next)
                    a = SequenceInsert(old, longer)
                }, else_branch = e () => (seq(float[?]) b) {
                    b = SequenceInsert(old, h, i)
                }>
            }>
            closed = SequenceInsert(appended, x)
            states = ConcatFromSequence<axis = 0, new_axis = 1>(closed)
            scaled, sizes = SequenceMap(history, last) <body = m (float[?] item, float[1] factor)
                    => (float[?] product, int64[1] size) {
                product = Mul(item, factor)
                size = Shape(item)
            }>
        }""",
        [[ints(limit), [floats(2), floats(1), floats(3)], floats(1)] for limit in (6, 0)],
    )
    yield (
        "optionals_in_bodies",
        18,
        """(optional(float[N]) start, float[N] x, int64 limit) => (float[N] y, optional(float[N]) same, bool given) {
            same = Identity(start)
            given = OptionalHasElement(start)
            last = Loop(limit, "", start) <body = b (int64 i, bool c, optional(float[N]) old)
                    => (bool d, optional(float[N]) new) {
                d = Identity(c)
                has = OptionalHasElement(old)
                value = If(has) <then_branch = t () => (float[N] sum) {
                    held = OptionalGetElement(old)
                    sum = Add(held, x)
                }, else_branch = e () => (float[N] negated) {
                    negated = Neg(x)
                }>
                new = Optional(value)
            }>
            y = OptionalGetElement(last)
        }""",
        [[floats(3), floats(3), ints(2)], [None, floats(2), ints(3)]],
    )
    yield (
        "ranks_declared_by_results",
        18,
        """(seq(float[]) mixed, seq(float[]) rows, optional(float[]) maybe, int64 place)
                => (float[?, ?] picked, float[?, ?] stacked, float[?] held) {
            picked = SequenceAt(mixed, place)
            stacked = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
            held = OptionalGetElement(maybe)
        }""",
        [[[floats(3), floats(), floats(2, 2), floats(1, 2, 1)], [floats(3), floats(3)], floats(4), ints(-2)]],
    )


def main() -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    for name, opset, graph, runs in cases():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> main {graph}')
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        for number, inputs in enumerate(runs):
            outputs = session.run(None, {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)})
            data = Path(sys.argv[1]) / name / f"test_data_set_{number}"
            data.mkdir(parents=True, exist_ok=True)
            for kind, values, infos in (("input", inputs, model.graph.input), ("output", outputs, model.graph.output)):
                for index, (value, info) in enumerate(zip(values, infos, strict=True)):
                    (data / f"{kind}_{index}.pb").write_bytes(to_proto(value, info).SerializeToString())
        onnx.save(model, Path(sys.argv[1]) / name / "model.onnx")


if __name__ == "__main__":
    main()
