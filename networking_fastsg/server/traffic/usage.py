"""Stores when each rule last matched, and works out how far "never" can be trusted."""

import datetime
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db.standard_attr import StandardAttribute
from oslo_db import exception as db_exc
from oslo_utils import timeutils

from networking_fastsg.model.ids import folded
from networking_fastsg.model.rules import Rule
from networking_fastsg.model.sets import SetKind, source_of
from networking_fastsg.model.traffic import STORE_USE_EVERY, rule_tag
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import groups
from networking_fastsg.server.db.rule_uses import ALL_GROUPS, rule_uses, uncounted
from networking_fastsg.server.db.sets import followers
from networking_fastsg.server.diagnosis import host_list
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.status import applied

_HOUR = datetime.timedelta(seconds=STORE_USE_EVERY)
_ROWS_PER_STATEMENT = 1_000
_rules, _groups = models.SecurityGroupRule.__table__, models.SecurityGroup.__table__
_attributes = StandardAttribute.__table__
_NO_AGENT = "A host has no Open vSwitch agent"
_FAILED = "A host cannot enforce all of the group, and a rule that it lacks counts no matches"


class RuleUsage(NamedTuple):
    id: str
    created_at: datetime.datetime | None
    last_matched_at: datetime.datetime | None


class Usage(NamedTuple):
    since: datetime.datetime
    rules: list[RuleUsage]
    # These say why some hosts may know of more matches.
    causes: set[str]


@store.retried
def note(ages: Mapping[str, int]) -> None:
    """However many hosts report a rule, its row is written about once an hour."""
    now = timeutils.utcnow()
    matched = {tag: now - datetime.timedelta(seconds=age) for tag, age in ages.items()}
    with store.transaction() as db, db_api.exc_to_retry(db_exc.DBDuplicateEntry):
        _write_later(db, rule_uses, matched)


def _write_later(
    db: sa.Connection, table: sa.Table, wanted: Mapping[str, datetime.datetime]
) -> None:
    """Writes the moments that are new, or an hour later than the stored ones."""
    (key, moment), stored = table.c, _read(db, table, wanted)
    if new := sorted(wanted.keys() - stored.keys()):
        db.execute(table.insert(), [{key.name: it, moment.name: wanted[it]} for it in new])
    if later := sorted(it for it in stored if wanted[it] - stored[it] >= _HOUR):
        is_older = (key == sa.bindparam("which")) & (moment < sa.bindparam("at"))
        update = table.update().where(is_older).values({moment: sa.bindparam("at")})
        db.execute(update, [{"which": it, "at": wanted[it]} for it in later])


def _read(
    db: sa.Connection, table: sa.Table, keys: Collection[str]
) -> dict[str, datetime.datetime]:
    key, moment = table.c
    queries = (sa.select(key, moment).where(key.in_(some)) for some in _in_parts(keys))
    return {it: at for query in queries for it, at in db.execute(query)}


def _in_parts(keys: Collection[str]) -> Iterator[list[str]]:
    listed = list(keys)
    for start in range(0, len(listed), _ROWS_PER_STATEMENT):
        yield listed[start : start + _ROWS_PER_STATEMENT]


def of_group(group_id: str) -> Usage:
    name = SetKind.RULES.of(group_id)
    has_failure = sa.exists().where(followers.c.set_name == name, followers.c.failure != "")
    with store.transaction() as db:
        born = dict(db.execute(_born(_rules).where(_rules.c.security_group_id == group_id)).all())
        starts = [it for _, it in db.execute(_born(_groups).where(_groups.c.id == group_id))]
        starts += _read(db, uncounted, [ALL_GROUPS, group_id]).values()
        matched = _read(db, rule_uses, [*map(rule_tag, born), rule_tag(group_id)])
        whole = matched.get(rule_tag(group_id))
        catch_alls = set(_catch_alls(db, name)) if whole else set()
        hosts, is_failed = applied.hosts_of(db, group_id), db.scalar(sa.select(has_failure))

    def usage(rule_id: str) -> RuleUsage:
        # A frame that is not IP matches a group by its rules for all of IPv4 and IPv6 together.
        moments = [matched.get(rule_tag(rule_id)), whole if rule_id in catch_alls else None]
        return RuleUsage(rule_id, born[rule_id], max(filter(None, moments), default=None))

    states = host_list.by_name(hosts)
    causes = [
        states[it].cause_of_silence if it in states else _NO_AGENT for it in map(folded, hosts)
    ]
    causes += [_FAILED] if is_failed else []
    now = timeutils.utcnow()
    since = min(now, max(filter(None, starts), default=now))
    return Usage(since, list(map(usage, sorted(born))), set(filter(None, causes)))


def _born(table: sa.Table) -> Any:
    its_own = _attributes.c.id == table.c.standard_attr_id
    return sa.select(table.c.id, _attributes.c.created_at).join(_attributes, its_own)


def _catch_alls(db: sa.Connection, name: str) -> Iterator[str]:
    for _, entry in sources.rows_of_sets(db, [name]):
        try:
            if Rule.parse(entry).matches_all:
                yield source_of(entry)
        except ValueError:
            continue


@store.retried
def note_uncounted_groups() -> None:
    """Notes the groups of the hosts that count no matches, an hour ahead to spare writes."""
    blind = [it.host for it in host_list.read(host_list.Page()) if not it.runs_this_release]
    if not blind:
        return
    member, bound = models.SecurityGroupPortBinding, models.PortBinding
    ports = sa.select(bound.port_id).where(bound.host.in_(blind))
    attached = sa.select(member.security_group_id).where(member.port_id.in_(ports))
    scoped = sa.select(groups.GroupSettings.security_group_id).where(
        groups.SCOPE != "none", ports.exists()
    )
    with store.transaction() as db, db_api.exc_to_retry(db_exc.DBDuplicateEntry):
        found = map(folded, db.scalars(sa.union(attached, scoped)))
        until = dict.fromkeys(found, timeutils.utcnow() + _HOUR)
        _write_later(db, uncounted, until)


@store.retried
def collect() -> None:
    """Drops the rows of deleted rules and groups."""
    tag, owner = rule_uses.c.tag, uncounted.c.group_id
    # An id that starts with a tag goes on with a hyphen, which sorts before every digit.
    is_its = [sa.exists().where(it.c.id > tag, it.c.id < tag + "0") for it in (_rules, _groups)]
    has_group = sa.exists().where(_groups.c.id == owner) | (owner == ALL_GROUPS)
    with store.transaction() as db:
        for key, is_needed in ((tag, sa.or_(*is_its)), (owner, has_group)):
            for some in _in_parts(db.scalars(sa.select(key).where(~is_needed)).all()):
                db.execute(key.table.delete().where(key.in_(some)))
