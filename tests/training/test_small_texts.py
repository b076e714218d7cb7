"""Real corpora that fit in memory, as TF-IDF or in a `memory` that barely holds their weights."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from fastsgd import Dataset, train


def vectorise(folder, **options):
    old, new = (pq.read_table(folder / f"{name}.parquet").to_pandas() for name in ("train", "test"))
    words = TfidfVectorizer(**options).fit(old["text"])
    return [(words.transform(rows["text"]), rows["y"].to_numpy()) for rows in (old, new)]


@pytest.mark.parametrize("flags", [0, 1])
def test_common_words_of_tf_idf_keep_their_small_values(real_data, flags):
    rng = np.random.default_rng(0)
    old, new = (
        (sparse.hstack([X, rng.random((len(y), flags)) < 0.3], "csr"), y)
        for X, y in vectorise(real_data / "texts/trec")
    )
    exact = LogisticRegression(C=30, max_iter=500).fit(*old)
    model = train(Dataset(*old), multiclass="softmax")
    assert model.evaluate(Dataset(*new)).log_loss < 1.05 * log_loss(new[1], exact.predict_proba(new[0]))


def test_words_that_come_once_leave_room_for_all_the_rows_to_teach_the_penalty(real_data):
    old, new = vectorise(real_data / "texts/sst2", ngram_range=(1, 2))
    small, ample = (
        train(Dataset(*old), memory=memory).evaluate(Dataset(*new)).log_loss for memory in ("64MB", "1GB")
    )
    assert small < 1.03 * ample


@pytest.mark.parametrize("multiclass", ["softmax", "ovr"])
def test_with_no_room_for_finishing_passes_the_weights_still_grow(real_data, tmp_path, multiclass):
    old, new = (
        Dataset(real_data / f"texts/trec/{name}.parquet", label="y", text="text")
        for name in ("train", "test")
    )
    saving = {"multiclass": multiclass, "memory": "64MB", "checkpoint": tmp_path / "run.ckpt", "resume": True}
    model, resumed = (train(old, validation=new, **saving) for _ in range(2))
    assert model.history[-1]["validation_log_loss"] == pytest.approx(model.evaluate(new).log_loss, rel=1e-4)
    assert "no room for finishing passes" in repr(model)
    alone = train(old, multiclass=multiclass, memory="64MB", epochs=len(model.history))
    assert model.evaluate(new).log_loss < 0.97 * alone.evaluate(new).log_loss
    for same in (resumed, train(old, memory="64MB", **model.settings)):
        np.testing.assert_array_equal(same.decision_function(new), model.decision_function(new))
