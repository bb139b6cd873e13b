"""Models of scikit-learn, XGBoost and LightGBM, as their converters write them."""

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, ensemble, impute, linear_model, naive_bayes, neural_network, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

FEW = {"n_estimators": 8}
QUIET = {"verbose": -1, "n_jobs": 1}
NAMES = np.array(["ebb", "flood", "slack", "étale"])


def table(rows, classes, columns=6, missing=0.0, seed=0):
    """Features, of which the first holds small whole numbers, and targets: numbers for 0 classes."""
    draw = np.random.default_rng(seed)
    x = draw.normal(size=(rows, columns)).astype(np.float32)
    x[:, 0] = draw.integers(0, 9, rows)
    y = x[:, 1] * x[:, 2] + x[:, 3:].sum(1) + x[:, 0] % 3 + draw.normal(size=rows) / 2
    x[draw.random(x.shape) < missing] = np.nan
    return x, np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y) if classes else y


def export(model, x, **settings):
    if isinstance(model, xgboost.XGBModel | lightgbm.LGBMModel):
        convert = onnxmltools.convert_xgboost if isinstance(model, xgboost.XGBModel) else onnxmltools.convert_lightgbm
        return convert(model, initial_types=[("X", FloatTensorType([None, x.shape[1]]))]).SerializeToString()
    return skl2onnx.to_onnx(model, x[:1], **settings).SerializeToString()


def prepared(model):
    steps = [preprocessing.OneHotEncoder(handle_unknown="ignore"), preprocessing.Binarizer()]
    steps += [preprocessing.Normalizer(), preprocessing.StandardScaler()]
    columns = zip(steps, [[0], [1], [2, 3], [4, 5]], strict=True)
    parts = [(make_pipeline(impute.SimpleImputer(strategy="most_frequent"), step), own) for step, own in columns]
    return make_pipeline(compose.make_column_transformer(*parts), model)


# Each makes a model, and says whether it takes missing values.
CLASSIFIERS = {
    "tree": (tree.DecisionTreeClassifier, True),
    "forest": (lambda: ensemble.RandomForestClassifier(**FEW), True),
    "extra trees": (lambda: ensemble.ExtraTreesClassifier(**FEW), False),
    "boosting": (lambda: ensemble.GradientBoostingClassifier(**FEW), False),
    "histogram boosting": (lambda: ensemble.HistGradientBoostingClassifier(max_iter=8), True),
    "adaboost": (lambda: ensemble.AdaBoostClassifier(**FEW), False),
    "logistic pipeline": (lambda: prepared(linear_model.LogisticRegression()), True),
    "ridge": (linear_model.RidgeClassifier, False),
    "bayes": (naive_bayes.GaussianNB, False),
    "mlp": (lambda: neural_network.MLPClassifier((8,), max_iter=20), False),
    "linear svm": (svm.LinearSVC, False),
    "svm": (svm.SVC, False),
    "polynomial svm": (lambda: svm.SVC(kernel="poly", coef0=1), False),
    "svm with probabilities": (lambda: svm.SVC(probability=True), False),
    "xgboost": (lambda: xgboost.XGBClassifier(**FEW, n_jobs=1), True),
    "lightgbm": (lambda: lightgbm.LGBMClassifier(**FEW, **QUIET), True),
}
REGRESSORS = {
    "forest": (lambda: ensemble.RandomForestRegressor(**FEW), True),
    "boosting": (lambda: ensemble.GradientBoostingRegressor(**FEW), False),
    "isolation forest": (lambda: ensemble.IsolationForest(n_estimators=3), False),
    "ridge pipeline": (lambda: prepared(linear_model.Ridge()), True),
    "mlp": (lambda: neural_network.MLPRegressor(hidden_layer_sizes=(8,), max_iter=20), False),
    "svm": (svm.SVR, False),
    "sigmoid svm": (lambda: svm.NuSVR(kernel="sigmoid"), False),
    "one-class svm": (svm.OneClassSVM, False),
    "xgboost": (lambda: xgboost.XGBRegressor(**FEW, n_jobs=1), True),
    "lightgbm": (lambda: lightgbm.LGBMRegressor(**FEW, **QUIET), True),
}
