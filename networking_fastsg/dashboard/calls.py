"""Reaches the API for a page, and turns its failures into sentences."""

import logging
from collections.abc import Iterable
from typing import Any

from django.utils.translation import gettext as _
from horizon import exceptions, messages
from horizon.utils import memoized
from keystoneauth1 import exceptions as auth_exceptions
from openstack import exceptions as sdk_exceptions
from openstack_dashboard.api import keystone, neutron

from networking_fastsg.client import api

LOG = logging.getLogger(__name__)

FAILURES = (api.Error, sdk_exceptions.SDKException, auth_exceptions.ClientException)


def network(request: Any) -> Any:
    return neutron.networkclient(request)


def is_supported(request: Any) -> bool:
    try:
        return bool(neutron.is_extension_supported(request, api.TRAFFIC_EXTENSION))
    except FAILURES as error:
        LOG.warning("Neutron's extensions are not known, so fastsg's pages are hidden: %s", error)
        return False


def sentence(error: Exception) -> str:
    if isinstance(error, api.Error):
        return str(error)
    if isinstance(error, sdk_exceptions.HttpException):
        return str(_("The network service answered with an error: %s") % error.details)
    LOG.warning("Neutron cannot be reached: %s", error)
    return str(_("The network service cannot be reached."))


def redirection(request: Any, address: str, error: Exception) -> Exception:
    """Returns what to raise in order to show the error on another page."""
    messages.error(request, sentence(error))
    redirecting: Exception = exceptions.Http302(address)
    return redirecting


def names(request: Any, collection: str, ids: Iterable[str | None]) -> dict[str, str]:
    """Returns the names that the user can read. It takes one request for a page of a table."""
    wanted = sorted(set(filter(None, ids)))
    found = api.with_ids(network(request), collection, wanted, fields=["id", "name"])
    return {it["id"]: it["name"] for it in found if it["name"]}


@memoized.memoized
def project_names(request: Any) -> dict[str, str]:
    """Without names, a page shows the ids."""
    try:
        return {it.id: it.name for it in keystone.tenant_list(request)[0]}
    except FAILURES as error:
        LOG.warning("The names of projects are not known: %s", error)
        return {}
