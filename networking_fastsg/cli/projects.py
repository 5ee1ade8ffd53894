"""Turns the names of projects into ids and back, by Keystone."""

import collections
import contextlib
import re
from collections.abc import Collection
from typing import Any

from keystoneauth1 import exceptions as auth_exceptions
from openstack import exceptions as sdk_exceptions

from networking_fastsg.client import api

_USUAL_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CANNOT_ASK = (sdk_exceptions.SDKException, auth_exceptions.ClientException)


def own(app: Any) -> str:
    if auth := app.client_manager.auth_ref:
        return str(auth.project_id)
    return str(api.get(app.client_manager.network, "/quotas/project")["project"]["project_id"])


def id_of(app: Any, name_or_id: str) -> str:
    """Takes an id, a name, or ``name@domain``.

    Without Keystone there are no names, and a project is whatever text Neutron is given.
    """
    auth = app.client_manager.auth_ref
    if auth is None:
        return name_or_id
    if name_or_id == auth.project_id:
        return name_or_id
    identity = app.client_manager.sdk_connection.identity
    name, at, domain = name_or_id.rpartition("@")
    try:
        project = identity.find_project(name_or_id)
        if project is None and at and (found := identity.find_domain(domain)):
            project = identity.find_project(name, domain_id=found.id)
    except sdk_exceptions.DuplicateResource:
        raise api.Error(
            f"Several projects have the name {name_or_id!r}: give the ID, or name@domain."
        ) from None
    except sdk_exceptions.ForbiddenException:
        if _USUAL_ID.fullmatch(name_or_id):
            return name_or_id
        if name_or_id == auth.project_name:
            return str(auth.project_id)
        raise api.Error(
            f"Keystone does not let you look the project {name_or_id!r} up: give its ID."
        ) from None
    if project is None:
        raise api.Error(f"No project has the name or ID {name_or_id!r}.")
    return str(project.id)


def names_of(app: Any, ids: Collection[str]) -> dict[str, str]:
    """Returns, by id, the names that the caller may learn. Each leads `id_of` back to its id."""
    auth = app.client_manager.auth_ref
    if auth is None or not ids:
        return {}
    names = {auth.project_id: auth.project_name}
    with contextlib.suppress(*_CANNOT_ASK):
        identity = app.client_manager.sdk_connection.identity
        every = list(identity.projects())
        domains = {it.id: it.name for it in identity.domains()}
        taken = collections.Counter(it.name.casefold() for it in every)
        names = {
            it.id: it.name
            if taken[it.name.casefold()] == 1
            else f"{it.name}@{domains.get(it.domain_id, it.domain_id)}"
            for it in every
            if it.id in ids
        }
    return {it: name for it, name in names.items() if it in ids}
