"""Runs ``neutron-status upgrade check`` on a cloud."""

import json
import subprocess

from networking_fastsg.sandbox.server import neutron_command


def upgrade_check(cloud, **settings):
    """The result (0 for success, 1 for a warning, 2 for a failure) and text of each of ours."""
    usual, cloud.server.settings = cloud.server.settings, settings
    command = neutron_command("neutron-status", cloud.server.write_config("status"))
    cloud.server.settings = usual
    done = subprocess.run(
        [*command, "upgrade", "check", "--json"], capture_output=True, text=True, timeout=300
    )
    assert done.stdout.startswith("{"), done.stdout + done.stderr
    return {
        check["check"].removeprefix("fastsg: "): (check["result"], check["details"])
        for check in json.loads(done.stdout)["checks"]
        if check["check"].startswith("fastsg: ")
    }
