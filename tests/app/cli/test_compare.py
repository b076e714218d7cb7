import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastsgd


def test_models_and_their_columns_of_scores_compare_alike(shell, table, model):
    shell("train", "data.parquet", "--label", "y", "--features", "x", "-o", "old.fsgd")
    of_models = shell.json("compare", "old.fsgd", model, "--data", "data.parquet")
    old, new = (
        fastsgd.load("old.fsgd").predict_proba(table)[:, 1],
        fastsgd.load(model).decision_function(table),
    )
    pq.write_table(pa.table({"y": table["y"], "old": old, "new": new}), "scores.parquet")
    scores = ("metrics", "scores.parquet", "--label", "y")
    of_columns = shell.json(*scores, "--probability", "old", "--logit", "new")
    assert (of_models["baseline"], of_columns["baseline"]) == ("old.fsgd", "old")
    for metric, found in of_columns["differences"]["new"].items():
        assert found == pytest.approx(of_models["differences"][model][metric])
    assert "old is worse than new" in shell(*scores, "--score", "new,old", "--report", "page.html").stdout
    assert "--best is for one column" in shell.error(*scores, "--score", "new,old", "--best", "f1", status=2)
    assert "given twice" in shell.error(*scores, "--score", "new,new", status=2)
    assert "each once" in shell.error("compare", model, model, "--data", "data.parquet", status=2)
