"""The margins of dense rows, against plain NumPy and against themselves in other company."""

import numpy as np
import pytest

from fastsgd.core.columnar import Columns
from fastsgd.core.rows import frozen
from fastsgd.model.margins import dense_margins


@pytest.mark.parametrize(("width", "outputs"), [(9, 1), (1, 3), (7, 5), (301, 67), (3, 11_001)])
def test_a_margin_has_the_same_bits_wherever_its_row_lies(width, outputs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(401, width))
    X[[3, 390], 0] = np.nan
    centre, fill, offset = rng.normal(size=width), rng.normal(size=width), rng.normal(size=outputs)
    weights, indicator = rng.normal(size=(2, outputs, width))

    def score(rows):
        return dense_margins(rows, centre, fill, weights, indicator, offset)

    margins, missing = score(frozen(X))
    expected = (np.where(np.isnan(X), fill, X) - centre) @ weights.T + np.isnan(X) @ indicator.T + offset
    np.testing.assert_allclose(margins, expected, atol=1e-11)
    assert missing == 2
    for picks in rng.permutation(len(X)), [3], [200], []:
        np.testing.assert_array_equal(score(frozen(X[picks]))[0], margins[picks])
    np.testing.assert_array_equal(score(Columns.of(list(X.T), len(X), np.float64))[0], margins)
