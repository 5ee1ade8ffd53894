"""The ``provider_class`` API extension, in the form of a neutron-lib API definition."""

from typing import Any

from neutron_lib import exceptions

PROVIDER_CLASS = "provider_class"
TENANT = "tenant"
PROVIDER = "provider"
CLASSES = (TENANT, PROVIDER)

GROUPS = "security_groups"
RULES = "security_group_rules"

ALIAS = "security-group-provider-class"
NAME = "Security group provider class"
DESCRIPTION = "Tells the provider's security groups, which only an admin changes, from tenants'."
UPDATED_TIMESTAMP = "2026-12-25T00:00:00-00:00"
REQUIRED_EXTENSIONS = ["security-group"]
OPTIONAL_EXTENSIONS: list[str] = []


def _known_class(value: object) -> object:
    """Neutron's own validator does not say which values are allowed, and skips filters."""
    if value not in CLASSES:
        raise exceptions.InvalidInput(
            error_message=f"{PROVIDER_CLASS} must be {TENANT!r} or {PROVIDER!r}, not {value!r}"
        )
    return value


RESOURCE_ATTRIBUTE_MAP: dict[str, dict[str, dict[str, Any]]] = {
    GROUPS: {
        PROVIDER_CLASS: {
            "allow_post": True,
            "allow_put": True,
            "default": TENANT,
            "convert_to": _known_class,
            "enforce_policy": True,
            "is_filter": True,
            "is_visible": True,
        },
    },
    RULES: {
        PROVIDER_CLASS: {
            "allow_post": False,
            "allow_put": False,
            "convert_to": _known_class,
            "is_filter": True,
            "is_visible": True,
        },
    },
}
SUB_RESOURCE_ATTRIBUTE_MAP = None
