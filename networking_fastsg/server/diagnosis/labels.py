"""Reads groups' names and rules' descriptions. The caller checks that they may be read."""

from collections.abc import Collection

import sqlalchemy as sa
from neutron_lib.db.standard_attr import StandardAttribute

from networking_fastsg.server.compat import models
from networking_fastsg.server.entries import store

_groups, _rules = models.SecurityGroup.__table__, models.SecurityGroupRule.__table__
_attributes = StandardAttribute.__table__


def group_names(ids: Collection[str]) -> dict[str, str]:
    return _read(sa.select(_groups.c.id, _groups.c.name).where(_groups.c.id.in_(ids)))


def rule_descriptions(ids: Collection[str]) -> dict[str, str]:
    described = _rules.join(_attributes, _attributes.c.id == _rules.c.standard_attr_id)
    query = sa.select(_rules.c.id, _attributes.c.description).select_from(described)
    return _read(query.where(_rules.c.id.in_(ids)))


def _read(query: sa.Executable) -> dict[str, str]:
    with store.transaction() as db:
        return {key: text or "" for key, text in db.execute(query)}
