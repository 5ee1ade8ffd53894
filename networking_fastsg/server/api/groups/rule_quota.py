"""A new provider group keeps none of the rule templates, so it needs no quota for them."""

from collections.abc import Mapping
from typing import Any

from networking_fastsg.server.api.definitions.provider_class import PROVIDER, PROVIDER_CLASS
from networking_fastsg.server.compat import core_plugin, quota


def register() -> None:
    quota.register()
    core_plugin.wrap("create_security_group", _create)


def _create(
    original: core_plugin.Method,
    context: Any,
    security_group: Mapping[str, Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """The project's default group may be created on the way. It comes here too, and needs quota."""
    with quota.templates_waived(security_group["security_group"].get(PROVIDER_CLASS) == PROVIDER):
        return original(context, security_group, *args, **kwargs)
