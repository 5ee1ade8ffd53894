"""The form "Can this port reach ...?", and its answer."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from networking_fastsg.client import verdicts
from networking_fastsg.dashboard import calls, words

_VERDICTS = {
    "allowed": ("success", _("Allowed")),
    "dropped": ("danger", _("Dropped")),
    "undecided": ("warning", _("Undecided")),
}
_DIFFERENCES = {"protocol": _("protocol"), "port": _("port"), "peer": _("peer")}


class ReachForm(forms.Form):
    direction = forms.ChoiceField(
        label=_("Can this port"),
        choices=[("egress", _("reach")), ("ingress", _("be reached from"))],
    )
    peer = forms.CharField(label=_("a port or an IP address"), max_length=255)
    protocol = forms.CharField(label=_("by protocol"), max_length=16, initial="tcp")
    port = forms.IntegerField(
        label=_("on port, or with ICMP type"), min_value=0, max_value=65535, required=False
    )

    def __init__(self, query: Mapping[str, str]) -> None:
        super().__init__(query if "peer" in query else None, label_suffix="")
        for field in self.fields.values():
            field.widget.attrs["class"] = "form-control"

    def answer(self, request: Any, port_id: str) -> dict[str, Any] | None:
        """Returns None if nothing has been asked, or if the form now has an error."""
        if not self.is_valid():
            return None
        asked = self.cleaned_data
        ends = [port_id, asked["peer"]][:: 1 if asked["direction"] == "egress" else -1]
        protocol, number = asked["protocol"].lower(), asked["port"]
        detail = {"icmp_type" if protocol in words.ICMP else "dst_port": str(number)}
        question = verdicts.Question(
            ends[0], ends[1], protocol, **({} if number is None else detail)
        )
        try:
            found, unchecked = verdicts.ask(calls.network(request), question)
            names = calls.names(request, "ports", (it["port_id"] for it in found))
        except calls.FAILURES as error:
            self.add_error(None, calls.sentence(error))
            return None
        return {
            "ends": [_end(it, names) for it in verdicts.in_order(found)],
            "unchecked": unchecked,
        }


def _end(answer: dict[str, Any], port_names: Mapping[str, str]) -> dict[str, Any]:
    def described(rule: Mapping[str, Any]) -> dict[str, Any]:
        differences = [str(_DIFFERENCES[it]) for it in rule.get("differs_in", ())]
        group = rule.get("security_group_name") or rule["security_group_id"]
        text = verdicts.with_names(answer, rule["text"])
        return {**rule, "group": group, "text": text, "differs_in": ", ".join(differences)}

    style, word = _VERDICTS[answer["verdict"]]
    style, word = ("warning", _("Not known")) if answer["unknown"] else (style, word)
    return answer | {
        "style": style,
        "label": words.label(style, word),
        "port": port_names.get(answer["port_id"], answer["port_id"]),
        "text": verdicts.with_names(answer, answer["text"]),
        "rules": list(map(described, answer["rules"])),
        "near_misses": list(map(described, answer["near_misses"])),
        "notes": [verdicts.with_names(answer, it) for it in answer["notes"]],
    }
