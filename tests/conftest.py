"""The cloud that end-to-end tests share, its logs in a failure's report, and what is `long`."""

import gc
import os
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, stack
from tests.system.behaviour.harness.lab import COMPUTE

_LOG_LINES = 25
_TESTS = Path(__file__).parent
# Left out of the quick set whole, as are the faults. Elsewhere a slow test has its own mark.
_LONG = (
    "manual",
    "server/in_process/compat/test_neutron_ports.py",
    "server/in_process/compat/test_neutron_security_groups.py",
    "system/behaviour/test_limits.py",
    "system/behaviour/test_stock.py",
    "system/deployment",
    "system/kernel",
    "system/keystone",
    "system/neutron_firewall",
    "system/production",
    "system/shortcuts",
    "system/upgrade",
)

# With Neutron loaded, collecting at the default rate takes a sixth of a test's time.
gc.set_threshold(100_000)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--profile", choices=list(map(str, stack.Profile)), help="for every cloud")
    parser.addoption("--datapath", choices=list(map(str, stack.Datapath)), help="for every cloud")


def pytest_configure(config: pytest.Config) -> None:
    variables = {"profile": stack.PROFILE_VARIABLE, "datapath": stack.DATAPATH_VARIABLE}
    for option, variable in variables.items():
        if value := config.getoption(option):
            os.environ[variable] = value


@pytest.fixture(scope="session")
def cloud() -> Iterator[Cloud]:
    """Two fastsg computes. A test makes its own networks and groups, and restarts what it stops."""
    with Cloud(CloudSpec([COMPUTE] * 2, api_workers=2, rpc_workers=2, dhcp=True)) as running:
        yield running


def pytest_itemcollected(item: pytest.Item) -> None:
    def is_in(part: str) -> bool:
        return item.path.is_relative_to(_TESTS / part)

    is_fault = is_in("system/faults") and "cloud" in getattr(item, "fixturenames", ())
    if is_fault or any(map(is_in, _LONG)):
        item.add_marker(pytest.mark.long)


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
