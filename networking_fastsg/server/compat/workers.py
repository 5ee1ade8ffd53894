"""Neutron's periodic worker."""

from collections.abc import Callable
from typing import Any

from neutron import worker


def periodic(job: Callable[[], None], interval: float, description: str) -> Any:
    """Makes a worker for a plugin's ``add_workers``. An exception in ``job`` ends it for good."""
    made = worker.PeriodicWorker(job, interval, initial_delay=interval)
    made.desc = description  # Neutron 27 does not take it as an argument.
    return made
