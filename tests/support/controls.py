"""Changes to a running cloud's processes."""

import contextlib
import signal
from collections.abc import Iterator

from networking_fastsg.sandbox import Compute, Driver
from networking_fastsg.sandbox.computes.switch import Switch
from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.server import ApiServer


def change_driver(compute: Compute, driver: Driver) -> None:
    compute.agent.kill()
    compute.agent.driver = driver
    compute.agent.start()


def add_workers(api: ApiServer, count: int) -> None:
    """Until the next start, and only under gunicorn."""
    mark = api.log_mark()
    for booted in range(count):
        processes.send([api.pid], signal.SIGTTIN)
        # Signals that are pending together count as one.
        api.wait_logged("Booting worker", mark, times=booted + 1)
    api.wait_logged("API worker loaded", mark, times=count)


@contextlib.contextmanager
def throttled(switch: Switch) -> Iterator[None]:
    """Slow the agent's OpenFlow connection, so that a large bundle takes seconds to arrive."""
    switch.namespace.ip("link set lo mtu 1500")
    shaping = ("tbf", "rate", "500kbit", "burst", "64k", "limit", "8m")
    switch.run("tc", "qdisc", "add", "dev", "lo", "root", *shaping)
    try:
        yield
    finally:
        switch.run("tc", "qdisc", "delete", "dev", "lo", "root")
        switch.namespace.ip("link set lo mtu 65536")
