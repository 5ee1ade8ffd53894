"""The DevStack plugin's phases, run against a scratch configuration."""

import configparser
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STAND_IN = Path(__file__).with_name("devstack_stand_in.sh")
AS_DEVSTACK_LEAVES_IT = """\
[ml2]
mechanism_drivers = openvswitch,l2population
[agent]
{extensions}
[securitygroup]
firewall_driver = openvswitch
"""


def stack(tmp_path, extensions="", **variables):
    config = tmp_path / "ml2_conf.ini"
    config.write_text(AS_DEVSTACK_LEAVES_IT.format(extensions=extensions))
    phases = ["source", "stack pre-install", "stack install", *["stack post-config"] * 2, "unstack"]
    script = [
        f"source {STAND_IN}",
        "set -e",
        f"source {ROOT}/devstack/settings",
        *(f"source {ROOT}/devstack/plugin.sh {phase}" for phase in phases),
        'echo "plugins $Q_SERVICE_PLUGIN_CLASSES; extensions $L2_AGENT_EXTENSIONS"',
    ]
    defaults = {
        "DEST": str(tmp_path),
        "ENABLED_SERVICES": "q-svc,q-agt",
        "Q_AGENT": "openvswitch",
        "Q_ML2_PLUGIN_MECHANISM_DRIVERS": "openvswitch,l2population",
        "Q_PLUGIN_CONF_FILE": str(config).lstrip("/"),
        "Q_SERVICE_PLUGIN_CLASSES": "router",
        "Q_USE_SECGROUP": "True",
        "L2_AGENT_EXTENSIONS": "qos",
    }
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)],
        env=os.environ | defaults | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    written = configparser.ConfigParser()
    written.read(config)
    return done, {name: value for section in written.values() for name, value in section.items()}


@pytest.mark.parametrize(("before", "after"), [("", "fastsg"), ("extensions = qos", "qos,fastsg")])
def test_one_node_gets_the_four_settings(tmp_path, before, after):
    done, written = stack(tmp_path, before)
    assert done.returncode == 0, done.stderr
    assert f"installed {tmp_path}/networking-fastsg" in done.stdout
    assert "plugins router,fastsg" in done.stdout
    assert "extensions qos,fastsg" in done.stdout
    assert written == {
        "mechanism_drivers": "openvswitch,l2population,fastsg",
        "extensions": after,
        "firewall_driver": "fastsg",
    }


def test_a_compute_gets_only_the_agents_settings(tmp_path):
    done, written = stack(tmp_path, ENABLED_SERVICES="n-cpu,q-agt")
    assert "plugins router;" in done.stdout
    assert written["mechanism_drivers"] == "openvswitch,l2population"
    assert written["firewall_driver"] == "fastsg"


def test_horizon_gets_the_plugins_files(tmp_path):
    (enabled := tmp_path / "openstack_dashboard/local/enabled").mkdir(parents=True)
    folders = {"HORIZON_DIR": str(tmp_path), "NETWORKING_FASTSG_DIR": str(ROOT)}
    done, _ = stack(tmp_path, ENABLED_SERVICES="q-svc,horizon", **folders)
    assert done.returncode == 0, done.stderr
    assert sorted(it.name[:5] for it in enabled.iterdir()) == ["_1490", "_2360"]


def test_a_controller_gets_only_the_servers_settings(tmp_path):
    done, written = stack(tmp_path, ENABLED_SERVICES="neutron-api")
    assert "plugins router,fastsg" in done.stdout
    assert written == {
        "mechanism_drivers": "openvswitch,l2population,fastsg",
        "firewall_driver": "openvswitch",
    }


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"Q_AGENT": "ovn"}, "Q_AGENT=openvswitch"),
        ({"Q_ML2_PLUGIN_MECHANISM_DRIVERS": "ovn"}, "MECHANISM_DRIVERS=openvswitch"),
        ({"Q_USE_SECGROUP": "False"}, "Q_USE_SECGROUP=True"),
    ],
)
def test_another_backend_is_refused_before_anything_is_installed(tmp_path, variables, named):
    done, _ = stack(tmp_path, **variables)
    assert done.returncode
    assert named in done.stderr
    assert "installed" not in done.stdout


def test_the_shell_scripts_pass_shellcheck():
    scripts = ["devstack/plugin.sh", "devstack/settings", "tools/run", "tools/all-tests", STAND_IN]
    done = subprocess.run(["shellcheck", *scripts], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
