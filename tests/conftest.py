import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from bench.page_cache import evict_libraries
from tests.s3_server import s3, s3_process  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure():
    evict_libraries()


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets; see docs/development.md."""
    folder = os.environ.get("FASTSGD_TEST_DATA")
    if not folder:
        pytest.skip("FASTSGD_TEST_DATA is not set, so the public data sets are not available")
    return Path(folder)
