"""The operators of `ai.onnx.ml`, against onnxruntime."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
import skl2onnx
from onnx import helper
from sklearn import ensemble, preprocessing, svm
from sklearn.pipeline import make_pipeline

import axlane
from classical import CLASSIFIERS, NAMES, REGRESSORS, export, table
from language_models import axlane as command

pytestmark = pytest.mark.filterwarnings("ignore")
EDGES = np.float32(
    [[np.nan], [-np.inf], [-1], [-0.0], [0], [1e-45], [0.1], [np.nextafter(np.float32(0.1), 0)], [1], [3], [np.inf]]
)


def assert_agree(model, *feeds, own=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    ours, theirs = own or axlane.Session(model, 2), onnxruntime.InferenceSession(model, options)
    assert [port.type for port in ours.get_inputs() + ours.get_outputs()] == [
        port.type for port in theirs.get_inputs() + theirs.get_outputs()
    ]
    for x in feeds:
        for found, expected in zip(ours.run(None, {"X": x}), theirs.run(None, {"X": x}), strict=True):
            if isinstance(expected, list):
                assert found == [pytest.approx(row, rel=2e-4, abs=2e-4) for row in expected]
            elif expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-4, strict=True)
            else:
                np.testing.assert_array_equal(found, expected, strict=True)


def node(operator, x, outputs="Y", version=3, **attributes):
    only = helper.make_node(operator, ["X"], list(outputs), domain="ai.onnx.ml", **attributes)
    declared = helper.make_tensor_value_info("X", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    graph = helper.make_graph([only], "g", [declared], list(map(helper.make_empty_tensor_value_info, outputs)))
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", version)], ir_version=9
    ).SerializeToString()


def stumps(mode="BRANCH_LEQ", thresholds=(0.1,), nan_passes=0, **changes):
    """A tree of one test for each threshold. Each gives a target of its own."""
    count = len(thresholds)
    return {
        "nodes_treeids": np.repeat(range(count), 3),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": [mode, "LEAF", "LEAF"] * count,
        "nodes_values": np.repeat(np.float32(thresholds), 3).tolist(),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        "nodes_missing_value_tracks_true": [nan_passes] * 3 * count,
        "target_treeids": np.repeat(range(count), 2),
        "target_nodeids": [1, 2] * count,
        "target_ids": np.repeat(range(count), 2),
        "target_weights": [0.25, 0.75] * count,
        "n_targets": count,
    } | changes


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier(name, classes):
    make, takes_missing = CLASSIFIERS[name]
    (x, y), (unseen, _) = (table(300, classes, missing=0.1 * takes_missing, seed=seed) for seed in [0, 1])
    assert_agree(
        export(make().fit(x, y if name == "xgboost" else NAMES[y] if classes > 2 else 5 + 2 * y), x), x[:1], unseen
    )


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_regressor(name):
    make, takes_missing = REGRESSORS[name]
    (x, y), (unseen, _) = (table(300, 0, missing=0.1 * takes_missing, seed=seed) for seed in [0, 1])
    assert_agree(export(make().fit(x, y), x, target_opset={"": 18, "ai.onnx.ml": 3}), x[:1], unseen)


def test_categories_in_lightgbm_and_a_narrow_kernel_far_from_zero():
    x, y = table(600, 2, missing=0.05)
    assert_agree(export(CLASSIFIERS["lightgbm"][0]().fit(x, y, categorical_feature=[0]), x), x)
    x, y = table(99, 0)
    x[::2] += 1000
    assert_agree(export(svm.SVR(gamma=0.5).fit(x, y), x), x)


@pytest.mark.parametrize("nan_passes", [0, 1])
@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_each_test_at_its_edges(mode, nan_passes):
    for x in [EDGES, EDGES.astype(float)]:
        assert_agree(node("TreeEnsembleRegressor", x, **stumps(f"BRANCH_{mode}", EDGES.ravel(), nan_passes)), x)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates_and_transforms(aggregate, transform):
    trees = stumps(
        thresholds=[0, 1, 2], target_ids=[0, 2, 0, 0, 2, 1], target_weights=[0.1, 0.3, 0.2, 0.25, 0.4, 0.6], n_targets=4
    )
    assert_agree(
        node("TreeEnsembleRegressor", EDGES, aggregate_function=aggregate, post_transform=transform, **trees), EDGES
    )


WORDS = np.array([["ebb", "étale"], ["", "neap"]], object)


@pytest.mark.parametrize(
    ("operator", "x", "attributes"),
    [
        *(("Normalizer", np.float32([[-4, 2], [0, 0], [-1, -2]]), {"norm": norm}) for norm in ["MAX", "L1", "L2"]),
        ("Scaler", np.int64([[1, 2], [3, 4]]), {"offset": [1.0, 2.0], "scale": [0.5, 3.0]}),
        ("Imputer", np.int64([[1, 7], [7, 4]]), {"imputed_value_int64s": [5, 6], "replaced_value_int64": 7}),
        ("Imputer", EDGES, {"imputed_value_floats": [5.0], "replaced_value_float": 1.0}),
        ("OneHotEncoder", np.float32([1.5, np.nan, -0.5, 4]), {"cats_int64s": [1, 0]}),
        ("OneHotEncoder", WORDS, {"cats_strings": ["étale", ""]}),
        ("CategoryMapper", WORDS, {"cats_strings": ["neap", "ebb"], "cats_int64s": [7, 3]}),
        ("CategoryMapper", np.int64([3, 4, 7]), {"cats_strings": ["neap", "ebb"], "cats_int64s": [7, 3]}),
        ("LabelEncoder", WORDS, {"version": 1, "classes_strings": ["neap", "ebb"]}),
        (
            "LabelEncoder",
            WORDS,
            {"keys_strings": ["neap", "ebb"], "values_strings": ["low", "out"], "default_string": "?"},
        ),
        *(
            (
                "LabelEncoder",
                EDGES,
                {"version": v, "keys_floats": [3, np.nan, 0.0, 0.0, -np.inf], "values_int64s": range(5)},
            )
            for v in [2, 4]
        ),
        (
            "LabelEncoder",
            np.arange(-2, 99),
            {"keys_int64s": range(90, 0, -3), "values_floats": np.arange(30.0).tolist()},
        ),
        ("FeatureVectorizer", np.int64([[1, 2], [3, 4]]), {"inputdimensions": [3]}),
        ("LinearRegressor", np.float32([1, 2]), {"coefficients": [1.0, 2, 3, 4], "targets": 2, "intercepts": [0.5, 1]}),
        (
            "LinearClassifier",
            EDGES[2:-1],
            {"outputs": "YZ", "coefficients": [1.0], "intercepts": [0.0], "classlabels_strings": ["a", "b"]},
        ),
        ("SVMRegressor", EDGES[2:-1], {"coefficients": [2.0], "rho": [1.0], "kernel_params": [0.0] * 3}),
    ],
)
def test_one_node(operator, x, attributes):
    assert_agree(node(operator, x, **attributes), x)


def test_strings_go_in_and_out_of_a_saved_program(tmp_path):
    x, y = np.array([NAMES[np.arange(40) % 4], NAMES[np.arange(40) % 3]], object).T, NAMES[np.arange(40) % 2]
    trained = make_pipeline(
        preprocessing.OneHotEncoder(handle_unknown="ignore"), ensemble.RandomForestClassifier(5)
    ).fit(x, y)
    model = skl2onnx.to_onnx(trained, x[:1].astype(str)).SerializeToString()
    assert_agree(model, x, WORDS, own=pickle.loads(pickle.dumps(axlane.Session(model))))
    axlane.load(model).save(tmp_path / "saved.json")
    onnx.save_tensor(onnx.numpy_helper.from_array(x[:2]), tmp_path / "x.pb")
    assert command("run", tmp_path / "saved.json", "-i", f"X={tmp_path}/x.pb")["outputs"][0]["first"] == [
        "ebb",
        "flood",
    ]
    assert [
        part.tolist() if hasattr(part, "shape") else part for part in axlane.Session(model).run(None, {"X": x[:0]})
    ] == [[], []]
    with pytest.raises(axlane.Error, match='input "X": expected strings, found int'):
        axlane.Session(model).run(None, {"X": np.int64([[0, 1]])})
    with pytest.raises(axlane.Error, match="strings or maps"):
        axlane.load(model).to_onnx()


def test_an_unknown_string_passes_through_and_is_never_a_number():
    def parsed(graph):
        return onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : 21]> g (string[2, 2] X) => {graph}'
        ).SerializeToString()

    assert_agree(
        parsed(
            '(string[2, 2] Y, bool[2, 2] Z) { c = Constant<value_string = "ebb">() Y = Transpose(X) Z = Equal(Y, c) }'
        ),
        WORDS,
    )
    for graph in [
        "(float[2, 2] Y) { Y = Cast<to = 1>(X) }",
        "(string[2, 2] Y) { Y = Max(X, X) }",
        "(int64[2, 2] Y) { Y = Identity(X) }",
    ]:
        with pytest.raises(axlane.Error, match="strings"):
            axlane.load(parsed(graph))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "back into itself"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1]}, "nodes_nodeids"),
        ({"target_ids": [0, -1]}, "past the 1"),
        ({"nodes_featureids": [4, 0, 0]}, "5 features, but a row has 1"),
        ({"post_transform": "LOGISTIC"}, "disagree"),
    ],
)
def test_a_broken_tree_is_named(change, named):
    with pytest.raises(axlane.Error, match=named):
        axlane.Session(node("TreeEnsembleRegressor", EDGES, **stumps(**change))).run(None, {"X": EDGES})
