"""What gets installed, and what oslo's generators make of it."""

import configparser
import re
import subprocess
import sys
from pathlib import Path

from networking_fastsg import options

ROOT = Path(__file__).parents[2]


def generated(program, namespace):
    command = [Path(sys.executable).with_name(program), "--namespace", namespace]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


def test_setup_cfg_lists_every_package_and_requires_nothing():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {path.parent.relative_to(ROOT) for path in ROOT.glob("networking_fastsg/**/*.py")}
    packages = {".".join(folder.parts) for folder in folders}
    assert set(setup["options"]["packages"].split()) == packages | {
        "networking_fastsg.alembic_migrations"
    }
    assert "install_requires" not in setup["options"]


def test_the_sample_configuration_and_the_manual_have_every_option():
    names = {option.name for _, group in options.list_opts() for option in group}
    sample = generated("oslo-config-generator", "networking_fastsg")
    assert set(re.findall(r"^#(\w+) =", sample.partition("[fastsg]")[2], re.MULTILINE)) == names
    manual = (ROOT / "doc/options.rst").read_text()
    listed = set(re.findall(r"\* - ``(\w+)``", manual)) - {"shortcut_NAME"}
    shortcuts = re.findall(r"\* - ``(\w+)``", (ROOT / "doc/shortcuts.rst").read_text())
    assert listed.union(f"shortcut_{name}" for name in shortcuts) == names


def test_the_sample_policy_has_our_rules():
    sample = generated("oslopolicy-sample-generator", "networking-fastsg")
    for rule in ("create_security_group:provider_class", "manage_provider_security_group"):
        assert f'#"{rule}": "rule:admin_only"' in sample
