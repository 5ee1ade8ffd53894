"""Steps in around public methods of the core plugin, where Neutron has no event that would do."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from neutron_lib.plugins import directory

from networking_fastsg.server import compat

Method = Callable[..., Any]

# These methods may be wrapped, and a wrapper may rely on these parameters. The contract checks
# them.
WRAPPED = {
    "add_addresses": "context address_group_id addresses",
    "create_address_group": "context address_group",
    "create_port": "context ...",
    "create_port_bulk": "context ...",
    "create_security_group": "context security_group default_sg",
    "create_security_group_rule_bulk": "context security_group_rules",
    "delete_network": "context id",
    "delete_port": "context id ...",
    "delete_subnet": "context id",
    "get_port": "context id fields ...",
    "get_ports": "context filters fields ...",
    "get_security_group": "context id fields ...",
    "get_security_group_rules": "context filters fields ...",
    "get_security_groups": "context filters fields ...",
    "remove_addresses": "context address_group_id addresses",
    "update_port": "context ...",
    "update_security_group": "context id security_group",
}


def wrap(method: str, wrapper: Method) -> None:
    """From now on ``wrapper`` is called instead, with the original before its arguments."""
    if method not in WRAPPED:
        raise ValueError(f"{method} is not in the contract: add it to {__name__}.WRAPPED")
    compat.wrap(directory.get_plugin(), method, wrapper)


def is_api_read(keywords: Mapping[str, Any]) -> bool:
    """The REST controllers always name ``fields``. Neutron's own callers seldom do."""
    return "fields" in keywords


def mechanism_drivers() -> Collection[str] | None:
    """Returns the names of the loaded drivers, or None if the core plugin is not ML2."""
    manager = getattr(directory.get_plugin(), "mechanism_manager", None)
    return getattr(manager, "mech_drivers", None)
