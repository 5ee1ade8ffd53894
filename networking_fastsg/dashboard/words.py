"""The API's words as a reader should see them."""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any

from django.utils import dateparse, formats, html, timesince, timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

_ACTIONS = {
    "deny": ("danger", _("Deny")),
    "pass": ("info", _("Pass")),
    "allow": ("success", _("Allow")),
}
_AUDITS = {"deny": _("Would deny"), "pass": _("Would pass"), "allow": _("Would allow")}
_STATES = {
    "applied": ("success", _("Applied")),
    "pending": ("warning", _("Pending")),
    "failed": ("danger", _("Failed")),
    "unknown": ("warning", _("Host is silent")),
    "unbound": ("default", _("Not on a host")),
    "absent": ("default", _("Port is down")),
}
_EFFECTS = {
    "deny": _("This group denies. A packet that matches one of its rules is dropped."),
    "pass": _("This group allows nothing. A packet that matches skips the later priorities."),
    "allow": _("This group allows what its rules match, ahead of later priorities."),
}
_IN_AUDIT = _("This group is in audit mode. It records what its rules match, and decides nothing.")
ICMP = ("icmp", "icmpv6", "ipv6-icmp", "1", "58")
MODES = {"enforce": _("Enforce"), "audit": _("Audit")}
DIRECTIONS = {"ingress": _("Ingress"), "egress": _("Egress")}
SCOPES = {
    "none": _("Attached ports"),
    "project": _("Its project"),
    "cloud": _("Whole cloud"),
    "ports": _("Listed ports"),
}
REASONS = {
    "no-rule": _("No rule allows it"),
    "deny": _("The provider denies it"),
    "rule": _("Audited, and not dropped"),
    "anti-spoofing": _("Not the port's own address"),
    "invalid": _("Part of no connection"),
    "pending": _("The rules had not arrived"),
    "budget": _("The project has too many rules"),
    "lookup-limit": _("The port has too many groups"),
}


def label(style: str, text: object) -> str:
    marked: str = html.format_html('<span class="label label-{}">{}</span>', style, text)
    return marked


def action(group: Mapping[str, Any]) -> str:
    if group["provider_mode"] == "audit":
        return label("default", _AUDITS[group["provider_action"]])
    return label(*_ACTIONS[group["provider_action"]])


def state(word: str | None) -> str:
    return label(*_STATES[word]) if word else "-"


def effect(group: Mapping[str, Any]) -> object:
    return _IN_AUDIT if group["provider_mode"] == "audit" else _EFFECTS[group["provider_action"]]


def ago(moment: str) -> object:
    then = dateparse.parse_datetime(moment)
    if timezone.now() - then < datetime.timedelta(minutes=1):
        return _("Under a minute ago")
    return _("%s ago") % timesince.timesince(then, depth=1)


def time(moment: str) -> str:
    return str(
        formats.date_format(timezone.localtime(dateparse.parse_datetime(moment)), "Y-m-d H:i T")
    )


def gaps(traffic: Mapping[str, Any]) -> Iterator[str]:
    """Says what an answer of the traffic API lacks."""
    if count := traffic["silent_hosts"]:
        text = ngettext("%d host gave no answer.", "%d hosts gave no answer.", count) % count
        yield " ".join([text, *(f"{it}." for it in traffic["causes"])])
    if count := traffic["unrecorded"]:
        yield (
            ngettext(
                "%d more packet came too fast to be recorded.",
                "%d more packets came too fast to be recorded.",
                count,
            )
            % count
        )
    if count := traffic["omitted"]:
        yield (
            ngettext("%d smaller row is left out.", "%d smaller rows are left out.", count) % count
        )
