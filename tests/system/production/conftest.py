"""One cloud on the production profile, with the default intervals."""

import dataclasses

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, Stack
from tests.system.faults.conftest import change, scene  # noqa: F401
from tools.soak.scene import Scene


@pytest.fixture(scope="package")
def cloud():
    stack = dataclasses.replace(Stack.production(), datapath=Stack.chosen().datapath)
    with Cloud(CloudSpec(stack=stack)) as running:
        yield running


@pytest.fixture(scope="package")
def shared_scene(cloud):
    return Scene(cloud)
