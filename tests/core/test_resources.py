import os
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastsgd.core import cgroups as _cgroups
from fastsgd.core.errors import SettingError
from fastsgd.core.resources import Resources, default_memory, memory_option, parse_memory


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


GROUPS = {
    "version 2": ("0::/\n", {"cpu.max": "150000 100000", "memory.max": "1000000000"}),
    "nested": (
        "0::/pod/box\n",
        {
            "pod/cpu.max": "150000 100000",
            "pod/box/cpu.max": "max 100000",
            "pod/memory.max": "1000000000",
            "pod/box/memory.max": "8000000000",
        },
    ),
    "version 1": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:pids:/\n0::/\n",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "150000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000000000",
        },
    ),
    "none": (
        "4:memory:/\n1:cpu:/\n",
        {
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": str(2**63),
        },
    ),
}


@pytest.mark.parametrize("kind", GROUPS)
def test_the_defaults_heed_a_containers_limits(kind, tmp_path, monkeypatch):
    memberships, files = GROUPS[kind]
    for name, text in (files | {"own": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_cgroups, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(_cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (Resources.resolve().threads, default_memory()) == (
        (64, "1GB") if kind == "none" else (2, "600MB")
    )
