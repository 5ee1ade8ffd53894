"""Answers "what was dropped?", "whom would this group hurt?" and "which rules are unused?"."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import sqlalchemy as sa
from oslo_utils import timeutils

from networking_fastsg.model import traffic
from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Action, Mode
from networking_fastsg.model.traffic import By, Record, TrafficQuestion, as_text
from networking_fastsg.server.api import errors, policies
from networking_fastsg.server.api.routes import parameters, visibility
from networking_fastsg.server.compat.models import Port, PortBinding
from networking_fastsg.server.compat.rest import SecurityGroupNotFound, policy
from networking_fastsg.server.entries import store
from networking_fastsg.server.status import applied
from networking_fastsg.server.traffic import records, usage

ALIAS = "security-group-traffic"

_T = TypeVar("_T")
_MOST_RECORDS = 1_000
_PORT, _GROUP = "port_id", "security_group_id"


def of_port_or_group(request: Any) -> dict[str, Any]:
    context, now = request.context, timeutils.utcnow()
    asked = parameters.single(request, {_PORT, _GROUP, "since", "limit", "by"})
    if (_PORT in asked) == (_GROUP in asked):
        raise errors.BadParameter(name=_PORT, reason=f"give either it or {_GROUP}")
    question = TrafficQuestion(
        max_age=_read(asked, "since", lambda it: _age(it, now), traffic.KEPT_FOR),
        limit=_read(asked, "limit", _limit, _MOST_RECORDS),
        by=_read(asked, "by", _by, ""),
    )
    about = _about_port if _PORT in asked else _about_group
    question, hosts = about(context, asked.get(_PORT) or asked[_GROUP], question)
    gathered = records.gather(context, hosts, question)
    found = _readable(context, gathered.records) if question.project_id else gathered.records
    found = traffic.largest_first(found, question.by)
    age = None if gathered.age is None else min(gathered.age, question.max_age)
    reply = {
        "records": [traffic.as_json(it, now) for it in found[: question.limit]],
        "since": None if age is None else as_text(now - datetime.timedelta(seconds=age)),
        "omitted": gathered.omitted + len(found[question.limit :]),
        "unrecorded": gathered.unrecorded,
        "silent_hosts": gathered.causes.total(),
        "causes": sorted(gathered.causes),
    }
    return {"security_group_traffic": parameters.with_fields(request, reply)}


def usage_of_group(request: Any, security_group_id: str) -> dict[str, Any]:
    group = visibility.group(request.context, security_group_id)
    found = usage.of_group(group["id"])
    reply = {
        "security_group_id": group["id"],
        "since": as_text(found.since),
        "rules": [
            {
                "id": rule_id,
                "created_at": born and as_text(born),
                "last_matched_at": at and as_text(at),
            }
            for rule_id, born, at in found.rules
        ],
        "may_lag": traffic.REPORT_USE_EVERY + traffic.STORE_USE_EVERY,
        "unsure": bool(found.causes),
        "causes": sorted(found.causes),
    }
    return {"security_group_usage": parameters.with_fields(request, reply)}


def _about_port(
    context: Any, port_id: str, question: TrafficQuestion
) -> tuple[TrafficQuestion, set[str]]:
    port = visibility.own_port(context, port_id)
    if not policy.check(context, policies.GET_VERDICT_DETAILS, port):
        question = question._replace(project_id=_project(port["project_id"]))
    return question._replace(port_id=port["id"]), _hosts_with(Port.id == port["id"])


def _about_group(
    context: Any, group_id: str, question: TrafficQuestion
) -> tuple[TrafficQuestion, set[str]]:
    group = visibility.group(context, group_id, ["provider_action", "provider_mode"])
    in_detail = policy.check(context, policies.GET_VERDICT_DETAILS, group)
    is_audit = group["provider_mode"] == Mode.AUDIT
    if is_audit and not in_detail:
        raise SecurityGroupNotFound(id=group_id)
    if not (is_audit or group["provider_action"] == Action.DENY):
        reason = "only a group that denies or is in audit mode has records: ask about a port"
        raise errors.BadParameter(name=_GROUP, reason=reason)
    with store.transaction() as db:
        hosts = applied.hosts_of(db, group["id"])
    if not in_detail:
        question = question._replace(project_id=_project(context.project_id))
        own = set(map(folded, _hosts_with(Port.project_id == context.project_id)))
        hosts = {host for host in hosts if folded(host) in own}
    return question._replace(group_id=group["id"]), hosts


def _project(project_id: str | None) -> str:
    """An empty project would ask for everybody's records. No folded id ends in a blank."""
    return folded(project_id or "") or " "


def _hosts_with(ports: Any) -> set[str]:
    query = sa.select(PortBinding.host).join(Port, Port.id == PortBinding.port_id).distinct()
    with store.transaction() as db:
        return set(db.scalars(query.where(ports, PortBinding.host != "")))


def _readable(context: Any, found: list[Record]) -> list[Record]:
    """Takes out the groups that the caller cannot read, and their rules."""
    groups = visibility.readable_groups(
        context, {it.traffic.security_group_id for it in found} - {""}
    )
    return [
        it
        if it.traffic.security_group_id in groups
        else it._replace(traffic=it.traffic._replace(security_group_id="", rule_id=""))
        for it in found
    ]


def _read(asked: Mapping[str, str], name: str, parse: Callable[[str], _T], default: _T) -> _T:
    try:
        return parse(asked[name]) if name in asked else default
    except (ValueError, OverflowError) as error:
        raise errors.BadParameter(name=name, reason=error) from None


def _age(text: str, now: datetime.datetime) -> int:
    try:
        seconds = traffic.seconds_in(text)
    except ValueError as error:
        try:
            moment = datetime.datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f"{error}, or a time such as 2026-05-01T12:00:00Z") from None
        seconds = int((now - timeutils.normalize_time(moment)).total_seconds())
    if seconds < 0:
        raise ValueError(f"{text!r} is in the future")
    return min(seconds, traffic.KEPT_FOR)


def _limit(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MOST_RECORDS):
        raise ValueError(f"{text!r} is not a number from 1 to {_MOST_RECORDS}")
    return int(text)


def _by(text: str) -> str:
    if text not in list(By):
        raise ValueError(f"{text!r} is not one of {', '.join(By)}")
    return text
