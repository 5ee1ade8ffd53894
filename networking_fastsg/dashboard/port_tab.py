"""The "Firewall" tab of a port's page."""

from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlencode

from django.utils.translation import gettext_lazy as _

from networking_fastsg.client import api
from networking_fastsg.dashboard import calls, rule_tables, words
from networking_fastsg.dashboard.paging import PagedTab, PagedTable, Row, column
from networking_fastsg.dashboard.reach_form import ReachForm


class PortRulesTable(rule_tables.RulesTable):
    sentence: object = _("No rule applies to this port.")
    priority = column("priority", _("Priority"))
    group = column("group", _("Group"))
    owner = column("owner", _("Set By"))
    on_host = column("on_host", _("On Its Host"))

    class Meta:
        name = "firewall_rules"
        verbose_name = _("Rules in Force")
        hidden_title = False
        columns = (
            *("priority", "action", "group", "owner", "direction", "ethertype", "protocol"),
            *("ports", "peer", "description", "on_host"),
        )


class DropsTable(PagedTable):
    sentence: object = _("Nothing has been dropped.")
    packets = column("packets", _("Packets"))
    direction = column("direction", _("Direction"))
    peer = column("peer", _("Peer"))
    protocol = column("protocol", _("Protocol"))
    port = column("port", _("Port or ICMP Type"))
    reason = column("reason", _("Reason"))
    last_seen = column("last_seen", _("Last Seen"))
    why = column("why", _("Explanation"), link=lambda row: row["link"])

    class Meta:
        name = "firewall_drops"
        verbose_name = _("Recent Drops")
        hidden_title = False


class FirewallTab(PagedTab):
    name = _("Firewall")
    slug = "firewall"
    template_name = "fastsg/_port_firewall.html"
    table_classes = (PortRulesTable, DropsTable)
    is_quarantined = False
    # These are the links of the drops. The page explains those that lead into it.
    anchors: Collection[str] = ()

    def allowed(self, request: Any) -> bool:
        return calls.is_supported(request)

    @property
    def _port_id(self) -> str:
        return str(self.tab_group.kwargs["port_id"])

    def get_context_data(self, request: Any, **kwargs: Any) -> dict[str, Any]:
        form = ReachForm(request.GET)
        answer = form.answer(request, self._port_id)
        return super().get_context_data(request, **kwargs) | {"form": form, "answer": answer}

    def read_firewall_rules(self, table: PagedTable) -> list[Row]:
        found = api.effective_rules(calls.network(self.request), self._port_id)
        self.is_quarantined = found["quarantined"]
        if not found["filtered"]:
            self.notes.append(_("This port is not filtered. All that no rule denies passes."))
        groups = found["security_groups"]
        if not all(it["readable"] for it in groups):
            self.notes.append(_("Some groups apply to this port that you cannot read."))
        page = table.page_of([it for group in groups for it in rule_tables.in_order(group)])
        rows = rule_tables.rows(self.request, page)
        return [row | _about(group) for row, (group, _rule) in zip(rows, page, strict=True)]

    def read_firewall_drops(self, table: PagedTable) -> list[Row]:
        found = api.traffic(calls.network(self.request), port_id=self._port_id)
        self.warnings += words.gaps(found)
        if found["silent_hosts"]:
            table.sentence = _("The port's host gave no answer, so its drops are not known.")
        elif found["since"]:
            table.sentence = _("Nothing has been dropped since %s.") % words.time(found["since"])
        drops = [it for it in found["records"] if it["verdict"] == "dropped"]
        drops.sort(key=lambda it: it["last_seen"], reverse=True)
        page = table.page_of(drops)
        self.anchors = set(map(self._explanation, page))
        return [
            it
            | {
                "id": at,
                "direction": words.DIRECTIONS[it["direction"]],
                "protocol": it["protocol"].upper(),
                "reason": words.REASONS.get(it["reason"], it["reason"]),
                "last_seen": words.ago(it["last_seen"]),
                "why": _("Explain"),
                "link": self._explanation(it),
            }
            for at, it in enumerate(page)
        ]

    def _explanation(self, record: Mapping[str, Any]) -> str:
        """A verdict is about an IP packet that opens a connection from the port's own address."""
        if record["reason"] in ("anti-spoofing", "invalid"):
            return f"#fastsg-{record['reason']}"
        if not (record["peer"] and record["protocol"] != "arp"):
            return "#fastsg-not-ip"
        asked = {it: record[it] for it in ("direction", "peer", "protocol", "port")}
        query = {key: value for key, value in asked.items() if value is not None}
        return f"?{self.get_query_string()}&{urlencode(query)}"


def _about(group: Mapping[str, Any]) -> Row:
    is_providers = group["provider_class"] == "provider"
    return {
        "priority": group["provider_priority"],
        "group": group["name"] or group["id"],
        "owner": words.label("primary", _("Provider")) if is_providers else _("Project"),
        "on_host": words.state(group["on_host"]),
    }
