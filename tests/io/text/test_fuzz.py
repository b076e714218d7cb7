import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_damaged_text_stays_in_bounds_and_equals_a_slow_parser():
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "PYTHONPATH": str(HERE.parents[2])}
    command = [sys.executable, str(HERE / "fuzz_parsers.py"), "0", "500"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-3000:]
    assert int(run.stdout) > 4000
