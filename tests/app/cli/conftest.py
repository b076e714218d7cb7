import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from fastsgd.app.cli.app import app

ROOT = Path(__file__).parents[3]


class Shell:
    """Runs commands in this process, in a folder of their own."""

    def __call__(self, *words, status=0, stdin=None):
        result = CliRunner().invoke(app, list(map(str, words)), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        assert "FASTSGD_TRACEBACK" not in result.output
        return result

    def json(self, *words, **options):
        """Fails unless standard output is one JSON object and nothing else."""
        found = json.loads(self(*words, "--json", **options).stdout, parse_constant=pytest.fail)
        assert isinstance(found, dict)
        return found

    def error(self, *words, status=1):
        before = set(Path().rglob("*"))
        result = self(*words, status=status)
        assert result.stdout == ""
        assert set(Path().rglob("*")) == before
        return result.stderr

    def start(self, *words, program=("-m", "fastsgd"), **options):
        """A real process."""
        return subprocess.Popen(
            [sys.executable, *program, *map(str, words)],
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()


@pytest.fixture
def table(shell):
    """Written as data.parquet."""
    rng = np.random.default_rng(0)
    x, z, site = rng.normal(size=3000), rng.normal(size=3000), rng.choice(["a", "b", "c"], 3000)
    y = rng.logistic(size=3000) < 2 * x - z + 2 * (site == "a") - 1
    table = pa.table({"x": x, "z": z, "site": site, "y": np.where(y, "yes", "no")})
    pq.write_table(table, "data.parquet", row_group_size=700)
    return table


@pytest.fixture
def model(shell, table):
    shell("train", "data.parquet", "--label", "y", "-o", "model.fsgd")
    return "model.fsgd"
