"""Callers, scopes and VMs on the shared cloud, all of which are gone when a test ends."""

import pytest

from networking_fastsg.sandbox import wait_until
from tests.fixtures import rest


class Project:
    """A tenant with a network, and a group that allows only egress."""

    def __init__(self, admin):
        self.id = rest.new_project()
        self.api = admin.as_project(self.id)
        self.network = self.api.create_network("10.6.0.0/24")
        self.group = self.api.create_group()

    def port(self, groups=None):
        return self.api.create_port(self.network, [self.group] if groups is None else groups)


@pytest.fixture
def admin(cloud):
    before = [list(compute.vms) for compute in cloud.computes]
    yield rest.Caller(cloud.api.port, cloud.api.secret, rest.new_project())
    for compute, vms in zip(cloud.computes, before, strict=True):
        compute.unplug(*(vm for vm in compute.vms if vm not in vms))


@pytest.fixture
def new_project(admin):
    return lambda: Project(admin)


@pytest.fixture
def project(new_project):
    return new_project()


@pytest.fixture
def scoped(admin):
    with rest.scopes_removed(admin) as make:
        yield make


@pytest.fixture
def applied(admin):
    def wait(group):
        wait_until(lambda: admin.status(group)["status"] == "applied", "the group to be applied")

    return wait
