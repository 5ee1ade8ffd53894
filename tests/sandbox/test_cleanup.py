import shutil
import signal
import subprocess
import sys

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, SandboxError, wait_until
from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.machine.netns import NETNS_DIR
from networking_fastsg.sandbox.machine.site import KEPT_LOGS_DIR, Site


def leftovers(site: Site) -> list[object]:
    return [
        *processes.labelled(f"{site.name}/"),
        *NETNS_DIR.glob(site.namespace("*").name),
        *site.folder.parent.glob(site.name),
    ]


@pytest.mark.long
def test_a_failed_start_shows_the_log_and_leaves_only_logs():
    spec = CloudSpec(fastsg=False, settings={"DEFAULT": {"core_plugin": "nonesuch"}})
    cloud = Cloud(spec)
    with pytest.raises(SandboxError, match="api exited"), cloud:
        pytest.fail("the cloud started")
    assert leftovers(cloud.site) == []
    assert "nonesuch" in (KEPT_LOGS_DIR / cloud.site.name / "api.log").read_text()
    shutil.rmtree(KEPT_LOGS_DIR / cloud.site.name)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing(number):
    site = Cloud().site
    up = ["up", "--name", site.name, "--drivers", "openvswitch"]
    with subprocess.Popen(
        [sys.executable, "-m", "networking_fastsg.sandbox", *up],
        # A shell starts background jobs with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        wait_until(lambda: processes.labelled(site.label("database")), "the database to start")
        owner.send_signal(number)
        status = owner.wait(60)
    if number == signal.SIGKILL:
        wait_until(lambda: not leftovers(site), "the janitor")
    else:
        assert (status, leftovers(site)) == (130, [])
