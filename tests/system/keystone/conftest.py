"""One cloud with Keystone, whose provider groups are all a test's own."""

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, Stack
from tests.fixtures.rest import Caller


@pytest.fixture(scope="package")
def cloud():
    with Cloud(CloudSpec(api_workers=2, stack=Stack(keystone=True))) as running:
        yield running


@pytest.fixture
def admin(cloud):
    api = Caller(cloud.api.port, cloud.api.secret)
    yield api
    for group in api.find("security_group", provider_class="provider", fields="id"):
        api.update("security_group", group["id"], provider_scope="none")
        api.delete("security_group", group["id"])
    for group in api.find("address_group", fields="id"):
        api.delete("address_group", group["id"])
