import uuid

import pytest


@pytest.fixture
def tenant(cloud):
    """A project of the test's own, whose VMs leave with it."""
    before = [list(compute.vms) for compute in cloud.computes]
    yield cloud.api.as_project(uuid.uuid4().hex)
    for compute, kept in zip(cloud.computes, before, strict=True):
        compute.unplug(*(vm for vm in compute.vms if vm not in kept))
