import pytest

from tests.behaviour.lab import Lab


@pytest.fixture
def lab(cloud, record_property):
    lab = Lab(cloud)
    yield lab
    record_property("verdicts", lab.verdicts)
    lab.close()
    for compute in cloud.computes:
        log = lab.log(compute)
        assert "flows that differ from the desired ones" not in log
        assert "Unexpected error in fastsg" not in log
