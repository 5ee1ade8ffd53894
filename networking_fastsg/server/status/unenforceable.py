"""Finds the rules for IPv6 extension headers, which the status names without asking a host.

A group may have no host yet, and an agent of 0.2 takes such a rule for enforced.
"""

import sqlalchemy as sa

from networking_fastsg.model.rules import ExtensionHeader, failure_of, require_visible
from networking_fastsg.server.compat import models
from networking_fastsg.server.entries import sources

_rules = models.SecurityGroupRule.__table__
# One rule stands for all that spell the protocol alike, so a large group costs no more.
_ONE_OF_EACH_PROTOCOL = (
    sa.select(sa.func.min(_rules.c.id), _rules.c.protocol)
    .where(_rules.c.security_group_id == sa.bindparam("id"), _rules.c.ethertype == "IPv6")
    .group_by(_rules.c.protocol)
)


def causes(db: sa.Connection, group_id: str) -> list[str]:
    found = []
    for rule_id, protocol in db.execute(_ONE_OF_EACH_PROTOCOL, {"id": group_id}):
        try:
            require_visible(6, sources.protocol_of(protocol))
        except ExtensionHeader as error:
            found.append(failure_of(rule_id, group_id, error, blocks=False))
    return found
