"""The columns that every table of rules has."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.utils.translation import gettext_lazy as _

from networking_fastsg.client import rules
from networking_fastsg.dashboard import calls, words
from networking_fastsg.dashboard.paging import PagedTable, Row, column

_Rule = Mapping[str, Any]
_SETS = {
    "group": ("security_groups", _("Members of %s")),
    "address_group": ("address_groups", _("Addresses on the list %s")),
}


class RulesTable(PagedTable):
    sentence: object = _("This group has no rules, so it matches nothing.")
    action = column("action", _("Action"))
    direction = column("direction", _("Direction"))
    ethertype = column("ethertype", _("Ether Type"))
    protocol = column("protocol", _("Protocol"))
    ports = column("ports", _("Port Range"))
    peer = column("peer", _("Peer"))
    description = column("description", _("Description"))

    class Meta:
        name = "rules"
        verbose_name = _("Rules")


def in_order(group: Mapping[str, Any]) -> list[tuple[Mapping[str, Any], _Rule]]:
    """Returns each rule with its group. Within a group the order decides nothing."""

    def place(rule: _Rule) -> tuple[Any, ...]:
        service = rule["protocol"] or "", rule["port_range_min"] or 0
        return rule["direction"], *service, rule["ethertype"], rule["id"]

    return [(group, rule) for rule in sorted(group["security_group_rules"], key=place)]


def _ports(rule: _Rule) -> object:
    low, high = rule["port_range_min"], rule["port_range_max"]
    if low is None:
        return _("Any")
    if str(rule["protocol"]).lower() in words.ICMP:
        text = _("Type %(type)d") if high is None else _("Type %(type)d, code %(code)d")
        return text % {"type": low, "code": high}
    return low if low == high else f"{low} - {high}"


def rows(request: Any, page: Sequence[tuple[Mapping[str, Any], _Rule]]) -> list[Row]:
    remotes = [remote for _group, rule in page if (remote := rules.remote(rule))]
    names = {
        kind: calls.names(request, collection, (it for its, it in remotes if its == kind))
        for kind, (collection, _text) in _SETS.items()
    }

    def peer(rule: _Rule) -> object:
        if remote := rules.remote(rule):
            kind, set_id = remote
            return _SETS[kind][1] % names[kind].get(set_id, set_id)
        return rule["remote_ip_prefix"] or _("Any")

    return [
        {
            "id": rule["id"],
            "action": words.action(group),
            "direction": words.DIRECTIONS[rule["direction"]],
            "ethertype": rule["ethertype"],
            "protocol": str(rule["protocol"] or "").upper() or _("Any"),
            "ports": _ports(rule),
            "peer": peer(rule),
            "description": rule.get("description") or None,
        }
        for group, rule in page
    ]
