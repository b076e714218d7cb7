import os
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastsgd.errors import SettingError
from fastsgd.resources import Resources, memory_option, parse_memory


@pytest.mark.parametrize(
    ("given", "size"),
    [
        ("1GB", 10**9),
        ("32MB", 32 * 10**6),
        (" 64 mib ", 2**26),
        ("1.5GiB", 3 * 2**29),
        (".5g", 5 * 10**8),
        ("1e9", 10**9),
        (2e8, 2 * 10**8),
        (np.int64(10**8), 10**8),
    ],
)
def test_sizes_are_read_in_decimal_and_binary_units(given, size):
    assert parse_memory(given) == size


@pytest.mark.parametrize("given", ["", "lots", "1,5GB", "-1GB", "50%", True, None, np.nan, np.inf])
def test_what_is_not_a_size_is_refused(given):
    with pytest.raises(SettingError, match="is not a size"):
        parse_memory(given)


@pytest.mark.parametrize("given", [512, "31MB", -1])
def test_a_budget_below_the_least_is_refused(given):
    with pytest.raises(SettingError, match="The least is 32MB"):
        parse_memory(given)


@given(st.floats(0, 1e13))
def test_a_suggested_budget_is_valid_and_large_enough(size):
    assert parse_memory(re.fullmatch(r'memory="(.*)"', memory_option(size))[1]) >= int(size)


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 1.5}, {"threads": "2"}, {"temp_dir": __file__}]
)
def test_a_bad_resource_is_named(options):
    with pytest.raises(SettingError, match=next(iter(options))):
        Resources.resolve(**options)


def test_threads_default_to_at_most_the_cores():
    assert 1 <= Resources.resolve().threads <= os.cpu_count()
