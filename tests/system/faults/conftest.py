"""One cloud for all faults. FASTSG_FAULTS=long gives it the default intervals and long outages."""

import time

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, ComputeSpec
from tests.system.faults.checks import LONG, Change
from tools.soak.comparison import wait_right
from tools.soak.scene import Scene

_AGENT = {} if LONG else {"fastsg": {"sync_interval": 2, "verify_interval": 4}}


@pytest.fixture(scope="package")
def cloud():
    # An agent's report that a fault swallows must not fail the next test's binding.
    settings = {"DEFAULT": {"agent_down_time": 900}, "fastsg": {"retention": 40}}
    spec = CloudSpec([ComputeSpec(settings=_AGENT)] * 2, settings=settings)
    with Cloud(spec) as running:
        yield running


@pytest.fixture(scope="package")
def shared_scene(cloud):
    return Scene(cloud)


@pytest.fixture
def scene(cloud, shared_scene):
    wait_right(cloud)
    assert shared_scene.allowed.passes(timeout=120)
    return shared_scene


@pytest.fixture
def change(scene):
    return Change(scene)


@pytest.fixture
def recovers(cloud, record_property):
    """Waits until all equals Neutron's tables and `paths` pass, and records how long it took."""

    def wait(*paths):
        start = time.monotonic()
        wait_right(cloud, timeout=180)
        for path in paths:
            assert path.passes(timeout=180)
        record_property("recovery_seconds", round(time.monotonic() - start, 1))

    return wait
