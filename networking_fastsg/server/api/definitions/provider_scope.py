"""The ``provider_scope`` API extension, in the form of a neutron-lib API definition."""

import re
from typing import Any

from neutron_lib import exceptions

from networking_fastsg.model.ids import folded
from networking_fastsg.server.api.definitions import provider_class

PROVIDER_SCOPE = "provider_scope"
NONE = "none"
PROJECT = "project"
CLOUD = "cloud"
LISTED = "ports"
SCOPES = (NONE, PROJECT, CLOUD, LISTED)

EXEMPT_PROJECTS = "provider_exempt_projects"
MAX_EXEMPT_PROJECTS = 1_000
PROVIDER_GROUPS = "provider_security_groups"

ALIAS = "security-group-provider-scope"
NAME = "Security group provider scope"
DESCRIPTION = "Applies a provider security group to every port of a project or of the cloud."
UPDATED_TIMESTAMP = provider_class.UPDATED_TIMESTAMP
REQUIRED_EXTENSIONS = [provider_class.ALIAS]
OPTIONAL_EXTENSIONS: list[str] = []

_PROJECT_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def _invalid(text: str) -> Exception:
    error: Exception = exceptions.InvalidInput(error_message=text)
    return error


def _known_scope(value: object) -> object:
    if value not in SCOPES:
        raise _invalid(
            f"{PROVIDER_SCOPE} must be 'none', 'project', 'cloud' or 'ports', not {value!r}"
        )
    return value


def _project_ids(value: object) -> list[str]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise _invalid(f"{EXEMPT_PROJECTS} must be a list of project ids, not {value!r}")
    if (count := len(set(map(str, value)))) > MAX_EXEMPT_PROJECTS:
        raise _invalid(
            f"{EXEMPT_PROJECTS} has {count} projects; the limit is {MAX_EXEMPT_PROJECTS}"
        )
    for item in value:
        if not (isinstance(item, str) and _PROJECT_ID.fullmatch(item)):
            raise _invalid(f"{item!r} in {EXEMPT_PROJECTS} is not a project id")
    projects = sorted(set(value))
    # The database would take two such ids for one.
    if len({folded(project) for project in projects}) < len(projects):
        raise _invalid(f"{EXEMPT_PROJECTS} has ids that differ only in case")
    return projects


ADMIN_WRITES = {"allow_post": True, "allow_put": True, "enforce_policy": True, "is_visible": True}

RESOURCE_ATTRIBUTE_MAP: dict[str, dict[str, dict[str, Any]]] = {
    provider_class.GROUPS: {
        PROVIDER_SCOPE: {
            **ADMIN_WRITES,
            "default": NONE,
            "convert_to": _known_scope,
            "is_filter": True,
        },
        EXEMPT_PROJECTS: {**ADMIN_WRITES, "default": [], "convert_to": _project_ids},
    },
    "ports": {
        # Neutron reads every attribute that has no default before each update.
        PROVIDER_GROUPS: {
            "allow_post": False,
            "allow_put": False,
            "default": [],
            "is_visible": True,
        },
    },
}
SUB_RESOURCE_ATTRIBUTE_MAP = None
