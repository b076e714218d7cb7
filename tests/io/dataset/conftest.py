import pytest

from fastsgd import Dataset, train
from tests.io.dataset.tables import TABLE


@pytest.fixture(scope="module")
def model():
    return train(Dataset(TABLE, label="y"))
