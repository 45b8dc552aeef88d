"""Runs a job's tests through the pytest plugin, and reads the test lists that projects already have."""

from greenlane_worker.testing.facts import GpuFacts
from greenlane_worker.testing.list_files import BadTestList
from greenlane_worker.testing.session import Session

__all__ = ["BadTestList", "GpuFacts", "Session"]
