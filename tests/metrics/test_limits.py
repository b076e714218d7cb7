import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fastsgd.metrics import BinaryMetrics

PEAK = """
import re, sys
from pathlib import Path
import numpy as np
from fastsgd.metrics import *

def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def run(metrics, updates):
    for index in range(updates):
        np.add(s, 1e-3, out=s)
        rows = slice(len(s) if index % 10 == 9 else 20_000)
        metrics.update(y[rows], s[rows], w[rows] if index % 3 else None)
        if index % 25 == 0:
            report = metrics.result()
    report = metrics.result()
    return report.roc_curve(), report.pr_curve(), report.to_dict()

rng = np.random.default_rng(0)
y, s, w = rng.random(300_000) < 0.4, rng.normal(size=300_000), rng.random(300_000)
run(BinaryMetrics("logit", max_bins=64), 2)
Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
run(BinaryMetrics._within("logit", int(sys.argv[1])), 80)
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize("budget", [12_000_000, 64_000_000])
def test_peak_memory_stays_within_the_budget(budget):
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", PEAK, str(budget)], cwd=root)
    assert budget / 10 < int(output) <= budget


def test_the_default_budget_keeps_all_default_bins():
    metrics = BinaryMetrics("score")
    metrics.update(np.arange(2**20) % 2, np.arange(2**20))
    assert metrics.result().exact
    metrics.update([1], [-1])
    assert not metrics.result().exact
