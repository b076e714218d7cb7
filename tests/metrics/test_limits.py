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
import pyarrow as pa
from fastsgd.metrics import *

form, budget, exact = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"

def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def run(budget, updates):
    if form == "binary":
        metrics = BinaryMetrics._within("logit", budget, exact=exact)
    elif form == "groups":
        metrics = BinaryMetrics._within("logit", budget, exact=exact)
    else:
        metrics = MulticlassMetrics(range(4), "logit", budget, exact=exact)
    for index in range(updates):
        np.add(s, 1e-3, out=s)
        rows = slice(len(s) if index % 10 == 9 else 20_000)
        groups = [g[rows]] if form == "groups" else []
        metrics.update(y[rows], s[rows], w[rows] if index % 3 else None, *groups)
        if index % 15 == 0:
            report = metrics.result()
    report = metrics.result()
    # Exact curves are as long as their caller asks, whatever the budget.
    points = 1000 if exact else 2**20
    curves = (report.roc_curve(points), report.pr_curve(points)) if form == "binary" else None
    return curves, report.to_dict(), report._repr_html_()

rng, rows = np.random.default_rng(0), 300_000 if form == "binary" else 100_000
y, w, g = rng.integers(0, 2, rows), rng.random(rows), pa.array(rng.integers(0, 40, rows))
s = rng.normal(size=(rows, 4) if form == "classes" else rows)
run(4_000_000 if form == "groups" else 500_000, 2)
Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
run(budget, 60 if form == "binary" and not exact else 20)
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
@pytest.mark.parametrize(
    ("form", "budget", "exact"),
    [
        ("binary", 12_000_000, False),
        ("binary", 64_000_000, False),
        ("binary", 12_000_000, True),
        ("groups", 12_000_000, False),
        ("groups", 12_000_000, True),
        ("classes", 12_000_000, False),
    ],
)
def test_peak_memory_stays_within_the_budget(form, budget, exact):
    command = [sys.executable, "-c", PEAK, form, str(budget), str(exact)]
    for _ in range(2):  # The compiler's memory is no part of the budget.
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        if "compiling" not in done.stderr:
            break
    assert done.returncode == 0, done.stderr
    assert 0 < int(done.stdout) <= budget


def test_the_default_budget_keeps_all_default_bins():
    metrics = BinaryMetrics("score")
    metrics.update(np.arange(2**20) % 2, np.arange(2**20))
    assert metrics.result().exact
    metrics.update([1], [-1])
    assert not metrics.result().exact
