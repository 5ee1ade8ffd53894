"""Refuses to start a server that is only half enabled, or whose Neutron we do not fit.

Either half alone would accept changes that never reach a host.
"""

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_base
from neutron_lib.plugins import directory
from oslo_config import cfg

from networking_fastsg.contract import complaint
from networking_fastsg.options import NAME, PLUGIN_NAMES
from networking_fastsg.server.compat import contract, core_plugin


class StartupRefused(RuntimeError):
    """The message names what is missing and how to add it."""


def require_service_plugin() -> None:
    """The mechanism driver calls this. It starts before any service plugin is loaded."""
    if PLUGIN_NAMES.isdisjoint(cfg.CONF.service_plugins):
        raise StartupRefused(
            "The fastsg mechanism driver needs the fastsg service plugin: "
            "add fastsg to [DEFAULT] service_plugins."
        )


def require_contract() -> None:
    if missing := contract.missing():
        raise StartupRefused(complaint(missing))


def require_mechanism_driver() -> None:
    drivers = core_plugin.mechanism_drivers()
    if drivers is None:
        raise StartupRefused(
            "The fastsg service plugin needs ML2, and the core plugin lacks its "
            "mechanism_manager.mech_drivers: set [DEFAULT] core_plugin = ml2."
        )
    if NAME not in drivers:
        raise StartupRefused(
            "The fastsg service plugin needs the fastsg mechanism driver: "
            "add fastsg to [ml2] mechanism_drivers."
        )


def require_security_groups() -> None:
    if "security-group" not in directory.get_plugin().supported_extension_aliases:
        raise StartupRefused(
            "The fastsg service plugin needs the security-group API: "
            "set [securitygroup] enable_security_group = true."
        )


def require_schema() -> None:
    if missing := missing_schema():
        raise StartupRefused(
            f"The database lacks the fastsg migrations (missing: {', '.join(missing)}): "
            "run `neutron-db-manage upgrade heads` where networking-fastsg is installed. "
            "If your deployment tool migrates only the subprojects that it lists, as Kolla does "
            "with neutron_subprojects, add networking-fastsg to them, or run "
            "`neutron-db-manage --subproject networking-fastsg upgrade heads`."
        )


def missing_schema() -> list[str]:
    """Looks for what our imported models need, not for a revision.

    During a rolling upgrade the database is rightly ahead of this code.
    """
    with db_api.CONTEXT_WRITER.get_engine().connect() as connection:
        return _missing_from(sa.inspect(connection))


def _missing_from(database: sa.Inspector) -> list[str]:
    missing = []
    for name, table in sorted(model_base.BASEV2.metadata.tables.items()):
        if not name.startswith(f"{NAME}_"):
            continue
        if not database.has_table(name):
            missing.append(name)
            continue
        present = {column["name"] for column in database.get_columns(name)}
        missing += [f"{name}.{c.name}" for c in table.columns if c.name not in present]
    return missing
