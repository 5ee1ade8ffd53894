"""The cloud that end-to-end tests share, and its logs in the report of a failure."""

import gc
from collections.abc import Generator, Iterator

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec

_LOG_LINES = 25

# With Neutron loaded, collecting at the default rate takes a sixth of a test's time.
gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def cloud() -> Iterator[Cloud]:
    """Two fastsg computes. A test makes its own networks and groups, and restarts what it stops."""
    with Cloud(CloudSpec(api_workers=2, rpc_workers=2, dhcp=True)) as running:
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Works for every fixture whose value is a cloud."""
    report = yield
    clouds = [value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Cloud)]
    for cloud in clouds:
        if report.failed and cloud.site.logs.exists():
            tails = [service.tail(_LOG_LINES) for service in cloud.services if service.log()]
            report.sections.append((f"logs, kept in {cloud.site.keep_logs()}", "\n".join(tails)))
    return report
