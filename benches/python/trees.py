"""Tree ensembles through `axlane.onnxruntime` and through onnxruntime, in turns.

python benches/python/trees.py [--threads 1 2]
"""

import argparse
import functools
import timeit
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import datasets, ensemble

import axlane.onnxruntime

FEATURES = 30


def models() -> tuple[dict[str, bytes], Any]:
    """Each has its library's default size, and is trained on 5,000 rows. The other 1,000 are for the runs."""
    x, classes = datasets.make_classification(6000, FEATURES, n_informative=12, n_classes=3, random_state=0)
    x, types = x.astype(np.float32), [("X", FloatTensorType([None, FEATURES]))]
    amounts, seen = x[:, 0] * x[:, 1] + np.sin(x[:, 2:9]).sum(1), x[:5000]
    converters = {"sklearn": lambda model: skl2onnx.to_onnx(model, x[:1])}
    converters["xgboost"] = functools.partial(onnxmltools.convert_xgboost, initial_types=types)
    converters["lightgbm"] = functools.partial(onnxmltools.convert_lightgbm, initial_types=types)
    trained = {
        "random forest, 3 classes": ensemble.RandomForestClassifier(n_jobs=-1).fit(seen, classes[:5000]),
        "gradient boosting, regression": ensemble.GradientBoostingRegressor(max_features=8).fit(seen, amounts[:5000]),
        "XGBoost, 3 classes": xgboost.XGBClassifier().fit(seen, classes[:5000]),
        "XGBoost, regression": xgboost.XGBRegressor().fit(seen, amounts[:5000]),
        "LightGBM, 2 classes": lightgbm.LGBMClassifier(verbose=-1).fit(seen, classes[:5000] % 2),
    }
    return {
        name: converters[model.__module__.split(".")[0]](model).SerializeToString() for name, model in trained.items()
    }, x[5000:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    counts, (exports, x) = parser.parse_args().threads, models()
    onnxruntime.set_default_logger_severity(3)
    for name, model in exports.items():
        for threads in counts:
            sessions = []
            for runtime in [axlane.onnxruntime, onnxruntime]:
                options = runtime.SessionOptions()
                options.intra_op_num_threads = threads
                sessions.append(runtime.InferenceSession(model, options))
            for rows, calls in [(1, 3000), (1000, 60)]:
                runs = [functools.partial(session.run, None, {"X": x[:rows]}) for session in sessions]
                # On more threads onnxruntime adds the trees in another order, which can turn a tie.
                assert np.isclose(runs[0]()[0], runs[1]()[0], atol=1e-4).mean() >= (1 if threads == 1 else 0.99)
                # Rows differ, so that no branch is learnt. A turn's first half outlasts the other's spinning.
                feeds = [{"X": x[call % len(x) :][:1] if rows == 1 else x} for call in range(calls)]
                turn = [
                    functools.partial(lambda own, all: [own.run(None, feed) for feed in all], own, feeds)
                    for own in sessions
                ]
                ours, theirs = np.median(
                    [[timeit.repeat(own, number=1, repeat=2)[1] / calls for own in turn] for _ in range(3)], 0
                )
                print(
                    name, f"on {threads}, {rows} rows: {ours * 1e6:.1f} us, {theirs * 1e6:.1f} us, {theirs / ours:.2f}x"
                )


if __name__ == "__main__":
    main()
