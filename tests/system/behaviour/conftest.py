import pytest

from tests.fixtures import logs
from tests.system.behaviour.harness.lab import Lab


@pytest.fixture
def lab(cloud, record_property):
    lab = Lab(cloud)
    yield lab
    record_property("verdicts", lab.verdicts)
    lab.close()
    for compute in cloud.computes:
        log = lab.log(compute)
        assert not logs.lines_with(log, "Repairing")
        assert all(f" {lab.failing_logger} " in line for line in logs.errors(log))
