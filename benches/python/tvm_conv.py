"""Compares axlane's schedule of the ResNet-18 layer with TVM's, scheduled by hand, on one thread.

Needs `apache-tvm` and `axlane`. The two take turns, and each is checked against NumPy first.
"""

import argparse
import itertools
import os
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axlane.schedule import Compute, Schedule

Array = NDArray[np.float32]
# Gives the mean seconds of a run, over at least this many seconds of runs.
Timer = Callable[[float], float]

SIZE, CHANNELS, TAPS = 56, 64, 3
DATA = (SIZE + TAPS - 1, SIZE + TAPS - 1, CHANNELS)
WEIGHT = (TAPS, TAPS, CHANNELS, CHANNELS)
OUT = (SIZE, SIZE, CHANNELS)
GFLOP = 2 * SIZE**2 * CHANNELS**2 * TAPS**2 / 1e9
FORMULA = "out[y, x, co] = sum over ry, rx, rc of data[y + ry, x + rx, rc] * weight[ry, rx, rc, co]"
# Register tiles, as pixels by channels, that divide the layer. TVM gets the best of them.
TVM_TILES = [(4, 16), (7, 8), (2, 32), (7, 16), (4, 64), (7, 32)]


def reference(data: Array, weight: Array) -> NDArray[np.float64]:
    out = np.zeros(OUT)
    for ry, rx in itertools.product(range(TAPS), repeat=2):
        out += data[ry : ry + SIZE, rx : rx + SIZE].astype(np.float64) @ weight[ry, rx]
    return out


def axlane_layer(data: Array, weight: Array) -> tuple[Array, Timer]:
    layer = Compute(FORMULA, {"data": DATA, "weight": WEIGHT}, {"y": SIZE, "x": SIZE})
    schedule = (
        Schedule()
        .fuse(["y", "x"], "pixel")
        .tile(("pixel", "co"), (6, 16))
        .reorder("ry", "rx", "rc", "pixel.inner", "co.inner")
        .unroll("pixel.inner")
        .vectorize("co.inner")
        .accumulate("ry")
        .pack("weight")
    )
    nest = schedule.lower(layer, threads=1)
    return nest.run(data, weight), lambda seconds: nest.time(data, weight, min_seconds=seconds).median


def tvm_layer(data: Array, weight: Array, rows: int, columns: int, packs: bool) -> tuple[Array, Timer]:
    import tvm  # type: ignore[import-not-found, import-untyped, unused-ignore]
    from tvm import te

    image, filters = te.placeholder(DATA, name="data"), te.placeholder(WEIGHT, name="weight")
    ry, rx, rc = (te.reduce_axis((0, extent)) for extent in WEIGHT[:3])
    panels = te.compute(
        (CHANNELS // columns, *WEIGHT[:3], columns),
        lambda p, i, j, k, c: filters[i, j, k, p * columns + c],
        name="pack",
    )

    def element(y: Any, x: Any, co: Any) -> Any:
        factor = panels[co // columns, ry, rx, rc, co % columns] if packs else filters[ry, rx, rc, co]
        return te.sum(image[y + ry, x + rx, rc] * factor, axis=[ry, rx, rc])

    schedule = tvm.s_tir.Schedule(te.create_prim_func([image, filters, te.compute(OUT, element, name="out")]))
    if packs:
        schedule.vectorize(schedule.get_loops(schedule.get_sblock("pack"))[-1])
    block = schedule.get_sblock("out")
    y, x, co, *taps, depth = schedule.get_loops(block)
    x_outer, x_inner = schedule.split(x, [None, rows])
    co_outer, co_inner = schedule.split(co, [None, columns])
    depth_outer, depth_inner = schedule.split(depth, [None, 4])
    schedule.reorder(y, co_outer, x_outer, *taps, depth_outer, depth_inner, x_inner, co_inner)
    store = schedule.cache_write(block, 0, "local")
    schedule.reverse_compute_at(store, x_outer)
    schedule.unroll(depth_inner)
    for row, column in [(x_inner, co_inner), schedule.get_loops(store)[-2:]]:
        schedule.unroll(row)
        schedule.vectorize(column)
    schedule.decompose_reduction(block, taps[0])

    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    module = tvm.tirx.build(schedule.mod, target=target)
    arrays = [tvm.runtime.tensor(array) for array in (data, weight, np.zeros(OUT, np.float32))]
    module["main"](*arrays)

    def timer(seconds: float) -> float:
        evaluator = module.time_evaluator("main", tvm.cpu(), number=1, repeat=9, min_repeat_ms=int(seconds * 1e3 / 9))
        return float(evaluator(*arrays).median)

    return arrays[2].numpy(), timer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="turns that each side takes")
    rounds = parser.parse_args().rounds
    os.environ["TVM_NUM_THREADS"] = "1"
    generator = np.random.default_rng(0)
    data, weight = (generator.random(shape, np.float32) for shape in (DATA, WEIGHT))
    expected = reference(data, weight)

    def checked(result: Array, timer: Timer) -> Timer:
        np.testing.assert_allclose(result, expected, rtol=1e-5)
        return timer

    variants = {
        f"TVM {rows}x{columns}{' packed' * packs}": checked(*tvm_layer(data, weight, rows, columns, packs))
        for (rows, columns), packs in itertools.product(TVM_TILES, [True, False])
    }
    # In turns, so that a slow spell of the machine does not rule out TVM's best variant.
    trials = [{name: timer(0.02) for name, timer in variants.items()} for _ in range(4)]
    screened = {name: min(trial[name] for trial in trials) for name in variants}
    for name, seconds in screened.items():
        print(f"  {name:20} {seconds * 1e3:6.2f} ms")
    best = min(screened, key=screened.__getitem__)
    sides = {best: variants[best], "axlane": checked(*axlane_layer(data, weight))}
    turns = [[timer(0.1) for timer in sides.values()] for _ in range(rounds)]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    for name, seconds in zip(sides, medians, strict=True):
        print(f"{name:22} {seconds * 1e3:6.2f} ms {GFLOP / seconds:6.1f} GFLOP/s")
    print(f"TVM's time over axlane's: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
