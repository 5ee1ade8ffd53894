import pytest

from tests.system.upgrade.versions import CHECKOUT, RELEASE, Version


@pytest.fixture(scope="package")
def released(tmp_path_factory):
    return Version.of_commit(RELEASE, tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="package")
def current(tmp_path_factory):
    return Version(CHECKOUT, tmp_path_factory.mktemp("current"))
