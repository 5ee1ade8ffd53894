"""Finds the groups and address pairs of a port that is being created."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from networking_fastsg.server.api.definitions.provider_class import GROUPS
from networking_fastsg.server.compat.models import AllowedAddressPair, SecurityGroupPortBinding

PAIRS = "allowed_address_pairs"


def described(payload: Any) -> Mapping[str, Any]:
    """Reads them from PRECOMMIT_CREATE, an event that lacks the request before Neutron 29."""
    if payload.request_body is not None:
        return dict(payload.request_body)

    def stored(column: Any) -> list[str]:
        query = sa.select(column).filter_by(port_id=payload.resource_id)
        return list(payload.context.session.scalars(query))

    return {
        GROUPS: stored(SecurityGroupPortBinding.security_group_id),
        PAIRS: [{"ip_address": address} for address in stored(AllowedAddressPair.ip_address)],
    }
