"""A model as a plain scikit-learn estimator, which pickles and loads without fastsgd."""

from typing import Any

import numpy as np

from fastsgd.core.errors import SettingError, import_extra, listing
from fastsgd.features.values import Missing
from fastsgd.model.effects import require_lines
from fastsgd.model.fitted import Fitted
from fastsgd.model.threshold import described_threshold


def to_sklearn(fitted: Fitted) -> Any:
    """Make a fitted `sklearn.linear_model.SGDClassifier`, which gives the model's margins for complete rows.

    That class has no softmax, so such a model becomes a `LogisticRegression`.
    """
    _check(fitted)
    features, linear, settings = fitted.features, fitted.linear, fitted.settings
    module = import_extra("sklearn.linear_model", "sklearn", "to_sklearn")
    if settings["multiclass"] == "softmax" and fitted.classes.positive is None:
        estimator = module.LogisticRegression(fit_intercept=settings["fit_intercept"])
    else:
        estimator = module.SGDClassifier(
            loss=settings["loss"],
            penalty={0: "l2", 1: "l1"}.get(settings["l1_ratio"], "elasticnet"),
            alpha=settings["alpha"],
            l1_ratio=settings["l1_ratio"],
            fit_intercept=settings["fit_intercept"],
        )
    # scikit-learn's scorers take the classes to be sorted, and a margin to favour the last of two.
    classes = np.array(fitted.classes.names)
    order = np.argsort(classes)
    coef, intercept = linear.sparse if features.kind == "indexed" else linear.numeric, linear.intercept
    if fitted.classes.positive is None:
        coef, intercept = coef[order], intercept[order]
    elif order[0] == 1:
        coef, intercept = -coef, -intercept
    estimator.classes_ = classes[order]
    estimator.coef_ = coef.astype(np.float64)
    estimator.intercept_ = intercept
    estimator.n_features_in_ = estimator.coef_.shape[1]
    estimator.n_iter_ = len(fitted.history)
    if features.named and all(length is None for _, length in features.numeric):
        estimator.feature_names_in_ = np.array(features.dense_names, object)
    return estimator


def _check(fitted: Fitted) -> None:
    features = fitted.features
    require_lines(features, "to_sklearn")
    if features.hashed:
        columns = listing((*features.categorical, *features.text)) or "its named features"
        raise SettingError(
            f"to_sklearn needs a model of numeric features, and this one hashes {columns}. "
            "Score with the model itself, or train on numeric columns alone."
        )
    if sentinels := sorted(Missing.of(features.na_values or ()).numbers):
        raise SettingError(
            f"This model reads {sentinels[0]:g} as missing, and scikit-learn would read a number. Score with the "
            "model itself, or train on data with nulls in those cells and without na_values."
        )
    if fitted.threshold != 0:
        raise SettingError(
            f"to_sklearn needs a threshold of 0, and this model's is {described_threshold(fitted)}. Export "
            "with_threshold(0), and wrap that in scikit-learn's FixedThresholdClassifier."
        )
