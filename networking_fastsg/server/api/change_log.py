"""Logs each change to a provider group in one line: who made it, and the old and new values.

It follows the rows that a transaction writes, so it also sees what a request changes on the side,
such as a new port of a quarantined server.
"""

import collections
import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from neutron_lib.db.standard_attr import StandardAttribute
from oslo_context import context as oslo_context
from oslo_log import log as logging
from sqlalchemy import orm

from networking_fastsg.model.ids import folded
from networking_fastsg.model.rules import MATCH_FIELDS
from networking_fastsg.server.compat import models
from networking_fastsg.server.db.groups import (
    ExemptProject,
    GroupSettings,
    ScopedPort,
    ScopedServer,
)
from networking_fastsg.server.db.listening import listen_once

LOG = logging.getLogger(__name__)

_NOTED, _LINES = "fastsg_noted_changes", "fastsg_change_lines"
_GROUP, _LIST = "security_group", "address_group"
# A line shows this many values of one list, and counts the rest.
_MOST_VALUES = 200
_SETTINGS = ("class", "action", "priority", "mode")
_LISTS = {
    ExemptProject: ("provider_exempt_projects", "project_id"),
    ScopedPort: ("provider_ports", "port_id"),
    ScopedServer: ("provider_servers", "server_id"),
}
_RULE_FIELDS = ("id", *MATCH_FIELDS)
_Rule = models.SecurityGroupRule
_PROVIDERS = sa.select(GroupSettings.security_group_id).where(
    GroupSettings.provider_class == "provider"
)

# This has, for each attribute, its old and new value, or what was added and removed.
_Changes = dict[str, dict[str, Any]]


def register() -> None:
    listeners: list[tuple[Any, str, Any]] = [
        (orm.Session, "before_commit", _make_lines),
        (orm.Session, "after_commit", _log_lines),
        (orm.Session, "after_transaction_end", _forget),
        (GroupSettings, "after_insert", _note_settings),
        (GroupSettings, "after_update", _note_settings),
        (GroupSettings, "before_delete", _note_deletion),
        (models.SecurityGroup, "after_update", _note_group),
        (StandardAttribute, "after_update", _note_description),
    ]
    for model in (_Rule, models.AddressAssociation, *_LISTS):
        listeners += (model, "after_insert", _note_added), (model, "after_delete", _note_removed)
    for listener in listeners:
        listen_once(*listener)


def note_addresses(session: orm.Session, list_id: str, how: str, addresses: Iterable[str]) -> None:
    """Notes addresses that were written past the ORM. `how` is "added" or "removed"."""
    _changes(session, _LIST, list_id)["addresses"].setdefault(how, []).extend(addresses)


def note_unlisted_port(session: orm.Session, group_id: str, port_id: str) -> None:
    """Notes a deleted port, which the database itself takes off the list."""
    _changes(session, _GROUP, group_id)["provider_ports"].setdefault("removed", []).append(port_id)


def _changes(session: Any, kind: str, object_id: str) -> _Changes:
    noted = session.info.setdefault(_NOTED, {})
    found: _Changes = noted.setdefault((kind, folded(object_id)), collections.defaultdict(dict))
    return found


def _note_value(row: Any, group_id: str, name: str, old: object, new: object) -> None:
    if old != new:
        change = _changes(orm.object_session(row), _GROUP, group_id)[name]
        change.setdefault("old", old)
        change["new"] = new


def _old(row: Any, column: str) -> Any:
    return next(iter(sa.inspect(row).attrs[column].history.non_added()), None)


def _settings(read: Any) -> dict[str, object]:
    values = {f"provider_{it}": read(f"provider_{it}") for it in _SETTINGS}
    scopes = [it for it in (read("ranked_scope"), read("provider_scope")) if it != "none"]
    is_marked = read("quarantine_action") not in (None, "none")
    return values | {"provider_scope": (*scopes, "none")[0], "provider_quarantine": is_marked}


def _note_settings(_mapper: orm.Mapper[Any], _db: sa.Connection, row: Any) -> None:
    old, new = _settings(lambda it: _old(row, it)), _settings(lambda it: getattr(row, it))
    for name in new:
        _note_value(row, row.security_group_id, name, old[name], new[name])
    if old["provider_class"] is None and row.security_group:
        _note_value(row, row.security_group_id, "name", None, row.security_group.name)


def _note_deletion(_mapper: orm.Mapper[Any], db: sa.Connection, row: Any) -> None:
    """The database takes the rules with it, which no event shows."""
    for name, old in _settings(lambda it: getattr(row, it)).items():
        _note_value(row, row.security_group_id, name, old, None)
    if row.provider_class == "provider":
        rules = sa.select(_Rule.__table__).where(_Rule.security_group_id == row.security_group_id)
        changes = _changes(orm.object_session(row), _GROUP, row.security_group_id)
        changes["security_group_rules"].setdefault("removed", []).extend(
            map(_described, db.execute(rules))
        )


def _note_group(_mapper: orm.Mapper[Any], _db: sa.Connection, group: Any) -> None:
    for name in ("name", "stateful"):
        if sa.inspect(group).attrs[name].history.has_changes():
            _note_value(group, group.id, name, _old(group, name), getattr(group, name))


def _note_description(_mapper: orm.Mapper[Any], db: sa.Connection, row: Any) -> None:
    groups = models.SecurityGroup
    is_changed = sa.inspect(row).attrs.description.history.has_changes()
    if is_changed and row.resource_type == groups.__tablename__:
        for group_id in db.scalars(sa.select(groups.id).where(groups.standard_attr_id == row.id)):
            _note_value(row, group_id, "description", _old(row, "description"), row.description)


def _note_added(mapper: orm.Mapper[Any], _db: sa.Connection, row: Any) -> None:
    _note_item(mapper.class_, row, "added")


def _note_removed(mapper: orm.Mapper[Any], _db: sa.Connection, row: Any) -> None:
    _note_item(mapper.class_, row, "removed")


def _note_item(model: Any, row: Any, how: str) -> None:
    session: Any = orm.object_session(row)
    if model is models.AddressAssociation:
        note_addresses(session, row.address_group_id, how, [str(row.address)])
        return
    name, column = _LISTS.get(model, ("security_group_rules", ""))
    value = getattr(row, column) if column else _described(row)
    _changes(session, _GROUP, row.security_group_id)[name].setdefault(how, []).append(value)


def _described(rule: Any) -> dict[str, object]:
    return {it: value for it in _RULE_FIELDS if (value := getattr(rule, it)) is not None}


def _make_lines(session: orm.Session) -> None:
    if session.in_nested_transaction():
        return
    session.flush()
    if not (noted := session.info.pop(_NOTED, None)):
        return
    concerned = {(_GROUP, it) for it in _among(session, _GROUP, noted)}
    concerned |= {(_LIST, it) for it in _among(session, _LIST, noted)}
    caller = oslo_context.get_current()
    who = {it: getattr(caller, it, None) for it in ("user_id", "project_id", "request_id")}
    session.info[_LINES] = [
        {f"{kind}_id": object_id, **who, "changes": {k: _bounded(v) for k, v in changes.items()}}
        for (kind, object_id), changes in noted.items()
        if (kind, object_id) in concerned
        or "provider" in changes.get("provider_class", {}).values()
    ]


def _among(session: orm.Session, kind: str, noted: Iterable[tuple[str, str]]) -> set[str]:
    """Returns the provider groups, or the address groups that a provider group names."""
    if not (ids := [object_id for its_kind, object_id in noted if its_kind == kind]):
        return set()
    query = _PROVIDERS.where(GroupSettings.security_group_id.in_(ids))
    if kind == _LIST:
        named = _Rule.remote_address_group_id
        query = sa.select(named).where(named.in_(ids), _Rule.security_group_id.in_(_PROVIDERS))
    return set(map(folded, session.scalars(query.distinct())))


def _bounded(change: dict[str, Any]) -> dict[str, Any]:
    shown = dict(change)
    for how in change.keys() & {"added", "removed"}:
        shown[how] = change[how][:_MOST_VALUES]
        if rest := len(change[how]) - len(shown[how]):
            shown[f"more_{how}"] = rest
    return shown


def _log_lines(session: orm.Session) -> None:
    for line in session.info.pop(_LINES, ()):
        LOG.info("Provider policy changed: %s", json.dumps(line, default=str))


def _forget(session: orm.Session, transaction: orm.SessionTransaction) -> None:
    if transaction.parent is None:
        for note in (_NOTED, _LINES):
            session.info.pop(note, None)
