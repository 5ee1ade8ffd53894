"""An agent that is not root, as deployment tools run it."""

import os
import pwd
import re
from pathlib import Path

from networking_fastsg.sandbox.ctl import fastsg_ctl, socket_of

NOBODY = pwd.getpwnam("nobody").pw_uid


def status(pid, field):
    return re.search(rf"^{field}:(.*)", Path(f"/proc/{pid}/status").read_text(), re.M)[1].split()


def test_the_agent_has_no_privilege_of_its_own(cloud):
    for compute in cloud.computes:
        pid = compute.agent.pid
        assert b"neutron-openvswitch-agent" in Path(f"/proc/{pid}/cmdline").read_bytes()
        assert status(pid, "Uid") == [str(NOBODY)] * 4
        assert "0" not in status(pid, "Gid") + status(pid, "Groups")
        assert int(status(pid, "CapPrm")[0], 16) == 0
        assert "['sudo', '--non-interactive', 'privsep-helper'" in compute.agent.log()


def test_the_agent_sees_only_its_own_hosts_files(cloud):
    home = cloud.computes[0]
    assert os.listdir(f"/proc/{home.agent.pid}/root{cloud.site.folder}") == [home.host]
    assert cloud.site.folder.stat().st_mode & 0o777 == 0o700


def test_root_asks_the_agent(cloud):
    home = cloud.computes[0]
    assert socket_of(home).stat().st_uid == NOBODY
    assert fastsg_ctl(home, "status").returncode == 0
