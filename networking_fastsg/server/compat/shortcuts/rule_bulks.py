"""Creates a bulk of rules with one write, one read and a few messages to the agents."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from neutron.api.rpc.callbacks import events as rpc_events
from neutron.api.v2.base import Controller
from neutron.db.models.securitygroup import SecurityGroupRule
from neutron.db.securitygroups_db import SecurityGroupDbMixin
from neutron.extensions.securitygroup import SecurityGroupConflict
from neutron.objects import securitygroup as objects
from neutron.plugins.ml2 import ovo_rpc
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.utils import net
from oslo_log import log as logging
from oslo_utils import uuidutils

from networking_fastsg.server.compat import pushes
from networking_fastsg.server.compat.shortcuts import Original

LOG = logging.getLogger(__name__)

Rule = Mapping[str, Any]

_RULE = resources.SECURITY_GROUP_RULE
_RULES_PER_MESSAGE = 200
_REMOTES = ("remote_group_id", "remote_address_group_id")
_AS_GIVEN = ("security_group_id", "direction", "ethertype", "description", *_REMOTES)


@dataclasses.dataclass
class _Bulk:
    # These groups have been found visible to the project that asked.
    checked: set[tuple[Any, ...]] = dataclasses.field(default_factory=set)
    # These are the new rules' objects by id, and the handler that would have sent each to the
    # agents.
    created: dict[str, Any] = dataclasses.field(default_factory=dict)
    sender: Any = None


_current: contextvars.ContextVar[_Bulk | None] = contextvars.ContextVar("fastsg_bulk", default=None)


@contextlib.contextmanager
def _during(bulk: _Bulk) -> Iterator[None]:
    token = _current.set(bulk)
    try:
        yield
    finally:
        _current.reset(token)


@db_api.retry_if_session_inactive()
def _create(original: Original, plugin: Any, context: Any, security_group_rules: Rule) -> Any:
    items, bulk = security_group_rules["security_group_rules"], _Bulk()
    with _during(bulk):
        group_id = plugin._validate_security_group_rules(context, security_group_rules)
    with db_api.CONTEXT_WRITER.using(context):
        plugin._check_for_duplicate_rules(context, group_id, items)
        ids = _insert(plugin, context, [item["security_group_rule"] for item in items])
        bulk.created = {it.id: it for it in objects.SecurityGroupRule.get_objects(context, id=ids)}
        replies = [plugin._make_security_group_rule_dict(bulk.created[id]) for id in ids]
        for reply in replies:
            plugin._registry_publish(
                _RULE,
                events.PRECOMMIT_CREATE,
                exc_cls=SecurityGroupConflict,
                payload=_about(context, reply),
            )
    with _during(bulk):
        for reply in replies:
            registry.publish(_RULE, events.AFTER_CREATE, plugin, _about(context, reply))
    if bulk.sender and pushes.is_wanted(objects.SecurityGroupRule.obj_name()):
        _send(context, bulk)
    return replies


def _about(context: Any, rule: Rule) -> Any:
    return events.DBEventPayload(context, resource_id=rule["id"], states=(rule,))


def _insert(plugin: Any, context: Any, requests: Sequence[Rule]) -> list[str]:
    rules, named = [_values(plugin, request) for request in requests], set()
    # All first, since a subscriber's look at the database would write each rule by itself.
    for values in rules:
        registry.publish(_RULE, events.BEFORE_CREATE, plugin, _about(context, values))
    for values in rules:
        _add(context, values)
        # The check of a provider group's next remote set must count this one.
        if (remote := (values["direction"], *map(values.get, _REMOTES))) not in named:
            named.add(remote)
            context.session.flush()
    return [values["id"] for values in rules]


def _add(context: Any, values: Rule) -> None:
    """Keys that are set outside a session make neutron-lib load what they name, for each row."""
    rule, row = objects.SecurityGroupRule(context, **values), SecurityGroupRule()
    with context.session.no_autoflush:
        context.session.add(row)
        row.update(rule.modify_fields_to_db(rule._get_changed_persistent_fields()))


def _values(plugin: Any, request: Rule) -> dict[str, Any]:
    prefix, protocol = request.get("remote_ip_prefix"), request.get("protocol")
    ports = {it: plugin._safe_int(request[it]) for it in ("port_range_min", "port_range_max")}
    return {
        **{name: request.get(name) for name in _AS_GIVEN},
        **{name: number for name, number in ports.items() if number is not None},
        "id": request.get("id") or uuidutils.generate_uuid(),
        "project_id": request.get("project_id") or request.get("tenant_id"),
        "protocol": protocol and str(protocol),
        "remote_ip_prefix": prefix and net.AuthenticIPNetwork(prefix),
    }


def _check_group_once(
    original: Original, plugin: Any, context: Any, id: str, **project: str | None
) -> None:
    bulk, question = _current.get(), (id, *project.values())
    if bulk is None or question not in bulk.checked:
        original(plugin, context, id, **project)
    if bulk:
        bulk.checked.add(question)


def _look_for_default_once(
    original: Original, controller: Any, request: Any, item: dict[str, Any]
) -> None:
    """Neutron notes in each rule of a request whether its group is the project's default."""
    answers = request.environ.setdefault("fastsg.default_groups", {})
    question = item.get("project_id"), item.get("security_group_id")
    if question not in answers:
        original(controller, request, item)
        answers[question] = {it: item[it] for it in item.keys() & {"belongs_to_default_sg"}}
    item.update(answers[question])


def _hold_back(original: Original, handler: Any, resource_id: str, *args: Any) -> None:
    bulk = _current.get()
    if bulk and resource_id in bulk.created:
        bulk.sender = handler._resource_push_api
    else:
        original(handler, resource_id, *args)


def _send(context: Any, bulk: _Bulk) -> None:
    """A rule never changes, so what the transaction read is still true."""
    rules = list(bulk.created.values())
    for start in range(0, len(rules), _RULES_PER_MESSAGE):
        try:
            bulk.sender.push(context, rules[start : start + _RULES_PER_MESSAGE], rpc_events.UPDATED)
        except Exception:
            # The rules are stored, so Neutron would not fail the request either.
            LOG.exception("Cannot tell the agents of new security group rules")


REPLACED = [
    (SecurityGroupDbMixin, "create_security_group_rule_bulk_native", _create),
    (SecurityGroupDbMixin, "_check_security_group", _check_group_once),
    (Controller, "_belongs_to_default_sg", _look_for_default_once),
    (ovo_rpc._ObjectChangeHandler, "dispatch_event", _hold_back),
]
