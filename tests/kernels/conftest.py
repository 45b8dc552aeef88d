import os
import sys
from pathlib import Path

import pytest

import greenlane_kernels

# `judge` must be importable when this folder is copied out alone, and by spawned ranks.
sys.path.insert(0, str(Path(__file__).parent))
# JAX would otherwise take most of a GPU that PyTorch shares in the same process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_report_header():
    return f"kernels: {Path(greenlane_kernels.__file__).parent}"


@pytest.fixture(scope="session", autouse=True)
def _the_wheel_is_what_is_tested():
    if site := os.environ.get("KERNELS_UNDER_TEST"):
        assert Path(greenlane_kernels.__file__).is_relative_to(site)
