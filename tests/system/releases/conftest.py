import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, ComputeSpec
from tests.fixtures.contention import POOL_OF_ONE


@pytest.fixture(scope="session")
def cloud():
    spec = CloudSpec([ComputeSpec()], api_workers=2, settings={"database": POOL_OF_ONE})
    with Cloud(spec) as running:
        yield running
