import pytest

from tests.behaviour.lab import Lab
from tests.support import logs


@pytest.fixture
def lab(cloud, record_property):
    lab = Lab(cloud)
    yield lab
    record_property("verdicts", lab.verdicts)
    lab.close()
    for compute in cloud.computes:
        log = lab.log(compute)
        assert not logs.lines_with(log, "Repairing")
        assert not logs.errors(log)
