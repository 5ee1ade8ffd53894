"""The private Neutron names that the server relies on are there, and their loss is noticed."""

import subprocess
import sys

import pytest

from networking_fastsg.server.compat import core_plugin

# In a process of its own: it configures the database, and damages Neutron for good.
PROGRAM = """
from neutron import policy
from neutron.plugins.ml2.plugin import Ml2Plugin
from neutron_lib.db import api as db_api
from oslo_config import cfg
from oslo_db.sqlalchemy import enginefacade
from networking_fastsg.server import plugin, startup
from networking_fastsg.server.compat import models

cfg.CONF([])
db_api.get_context_manager().configure(connection="sqlite://")
{damage}
startup.require_contract()
"""
DAMAGE = {
    "Ml2Plugin.add_addresses = None": "Ml2Plugin.add_addresses(context address_group_id addresses)",
    "policy.check = lambda action, context, target: True": "policy.check(context action target",
    "models.SecurityGroupRBAC = object": "SecurityGroupRBAC.object_id",
    "import contextlib; enginefacade._TransactionContext._add_context = "
    "lambda self, session, context: contextlib.nullcontext(session)": "['using_context']",
}


def check_after(damage):
    command = [sys.executable, "-c", PROGRAM.format(damage=damage)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_installed_neutron_keeps_the_contract():
    result = check_after("pass")
    assert result.returncode == 0, result.stderr


def test_all_that_is_missing_is_named():
    result = check_after("\n".join(DAMAGE))
    refusal = result.stderr.partition("StartupRefused: fastsg does not support Neutron")[2]
    assert [name for name in DAMAGE.values() if name not in refusal] == [], result.stderr


def test_only_what_the_contract_lists_can_be_wrapped():
    with pytest.raises(ValueError, match="delete_agent is not in the contract"):
        core_plugin.wrap("delete_agent", print)
