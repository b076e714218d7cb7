import ast
import collections
import inspect
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fastsgd

ROOT = Path(__file__).parents[1]
RESOURCES = {"memory", "threads", "temp_dir", "progress"}


def test_the_public_names_are_exactly_these():
    errors = {
        "FastSGDError",
        "DataError",
        "SettingError",
        "ModelFileError",
        "DivergenceError",
        "StorageError",
        "MissingExtraError",
    }
    others = {
        "Dataset",
        "train",
        "tune",
        "Tuning",
        "compare",
        "Comparison",
        "Scorer",
        "Model",
        "load",
        "BinaryMetrics",
        "Report",
        "MulticlassReport",
    }
    assert set(fastsgd.__all__) == errors | others | {"FastSGDWarning", "__version__"}
    assert all(issubclass(getattr(fastsgd, name), fastsgd.FastSGDError) for name in errors)
    assert all(callable(getattr(fastsgd, name)) for name in others)
    with pytest.raises(AttributeError):
        _ = fastsgd.Trainer


def test_a_model_has_exactly_these_members():
    scoring = {"decision_function", "predict_proba", "predict", "predict_batches", "evaluate"}
    facts = {
        "coef",
        "intercept",
        "classes",
        "threshold",
        "history",
        "settings",
        "plan",
        "weights",
        "convergence",
    }
    others = {
        "with_threshold",
        "to_sklearn",
        "to_onnx",
        "save",
        "plot_boundary",
        "plot_curve",
        "plot_learning_curve",
    }
    assert {name for name in dir(fastsgd.Model) if not name.startswith("_")} == scoring | facts | others
    for name in scoring:
        assert set(inspect.signature(getattr(fastsgd.Model, name)).parameters) >= RESOURCES


def test_train_takes_exactly_these_arguments():
    settings = (
        "loss optimizer learning_rate schedule alpha l1_ratio epochs batch_size fit_intercept shuffle scale "
        "class_weight negative_rate multiclass hash_bits cross validation patience init cache checkpoint "
        "curves calendar presampled_rate penalty_factors tol half_life word_ngrams char_ngrams "
        "checkpoint_every resume seed callback"
    )
    assert set(inspect.signature(fastsgd.train).parameters) == {
        "data",
        "client",
        *settings.split(),
        *RESOURCES,
    }


def test_no_class_name_has_two_meanings():
    homes = collections.defaultdict(set)
    for path in (ROOT / "fastsgd").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                homes[node.name].add(path.relative_to(ROOT / "fastsgd").as_posix())
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_the_wheel_holds_the_package_alone_and_runs_outside_the_checkout(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {path.relative_to(ROOT).as_posix() for path in (ROOT / "fastsgd").rglob("*.py")}
    assert packed == sources | {"fastsgd/py.typed"}
    script = (
        "import fastsgd, runpy; print(fastsgd.__file__); runpy.run_module('fastsgd', run_name='__main__')"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output(
        [sys.executable, "-c", script, "--version"], cwd=tmp_path, env=environment, text=True
    )
    assert output.splitlines() == [
        str(tmp_path / "site/fastsgd/__init__.py"),
        f"fastsgd {fastsgd.__version__}",
    ]
