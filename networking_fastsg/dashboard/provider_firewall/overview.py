"""The panel's first page: the provider groups, the hosts and the quarantines."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import tabs

from networking_fastsg.client import api, quarantines, statuses
from networking_fastsg.dashboard import calls, words
from networking_fastsg.dashboard.paging import PagedTab, PagedTable, Row, column
from networking_fastsg.dashboard.provider_firewall import links

_GROUP_FIELDS = (
    *("id", "name", "description", "provider_scope", "provider_priority", "provider_action"),
    *("provider_mode", "provider_quarantine", "provider_exempt_projects"),
)
# A host checks in every 10 seconds by default.
_LONGEST_LAG = 30
_KINDS = {"port": _("Port"), "server": _("Server")}


class GroupsTable(PagedTable):
    sentence: object = _("There are no provider groups.")
    priority = column("provider_priority", _("Priority"))
    name_ = column("name", _("Name"), link=lambda row: links.url("group", row["id"]))
    action = column("action", _("Action"))
    mode = column("mode", _("Mode"))
    scope = column("scope", _("Scope"))
    exempt = column("exempt", _("Exempt Projects"))
    status = column("status", _("Status"))
    description = column("description", _("Description"))

    class Meta:
        name = "groups"
        verbose_name = _("Provider Groups")
        row_actions = (links.Enforce,)


class GroupsTab(PagedTab):
    name = _("Groups")
    slug = "groups"
    table_classes = (GroupsTable,)

    def read_groups(self, table: PagedTable) -> list[Row]:
        network = calls.network(self.request)
        groups = api.groups(network, provider_class="provider", fields=_GROUP_FIELDS)
        page = table.page_of(sorted(groups, key=api.place_of))
        found = statuses.of_groups(network, [it["id"] for it in page])
        self.notes.append(_("The first group that matches a packet decides."))
        return [
            it
            | {
                "name": it["name"] or it["id"],
                "action": words.action(it),
                "mode": words.MODES[it["provider_mode"]],
                "scope": words.SCOPES[it["provider_scope"]],
                "exempt": len(it.get("provider_exempt_projects", ())) or None,
                "status": words.state(found.get(it["id"], {}).get("status")),
                "description": it["description"] or None,
            }
            for it in page
        ]


class HostsTable(PagedTable):
    sentence: object = _("No host has an Open vSwitch agent.")
    host = column("host", _("Host"))
    health = column("health", _("State"))
    version = column("version", _("Version"))
    last_check = column("last_check_age", _("Last Check (s)"))
    lag = column("lag", _("Lag (s)"))
    flows = column("flows", _("Flows"))
    pending = column("pending_ports", _("Pending Ports"))
    problems = column("problems", _("Problems"))

    class Meta:
        name = "hosts"
        verbose_name = _("Hosts")


class HostsTab(PagedTab):
    name = _("Hosts")
    slug = "hosts"
    table_classes = (HostsTable,)

    def read_hosts(self, table: PagedTable) -> list[Row]:
        hosts = api.listing(calls.network(self.request), "security_group_hosts", limit=1_000)
        judged = sorted(((min(_concerns(it)), it) for it in hosts), key=lambda it: it[0][0])
        return [
            it
            | {"id": it["host"], "health": words.label(style, text)}
            | {"problems": "; ".join(it["problems"] or ()) or None}
            | {key: round(it[key]) for key in ("lag", "last_check_age") if it[key] is not None}
            for (_rank, style, text), it in table.page_of(judged)
        ]


def _concerns(host: Mapping[str, Any]) -> Iterator[tuple[int, str, object]]:
    """Yields each with its place in the list. The worst has the lowest."""
    if not host["alive"]:
        yield 0, "danger", _("Silent")
    if host["driver"] == "stock":
        yield 1, "danger", _("Stock driver: ignores denies")
    if host["problem_count"]:
        yield 2, "danger", _("Cannot enforce everything")
    if (
        host["last_check_age"] is None
        or max(host["lag"] or 0, host["last_check_age"]) > _LONGEST_LAG
    ):
        yield 3, "warning", _("Lags")
    if host["pending_ports"]:
        yield 4, "warning", _("Ports are waiting")
    yield 5, "success", _("Well")


class QuarantinesTable(PagedTable):
    sentence: object = _("Nothing is quarantined.")
    what = column("what", _("Kind"))
    name_ = column("name", _("Name or ID"), link=lambda row: row["link"])
    addresses = column("addresses", _("Addresses"))
    project = column("project", _("Project"))

    class Meta:
        name = "quarantines"
        verbose_name = _("Quarantines")
        table_actions = (links.Quarantine,)
        row_actions = (links.Release,)
        multi_select = False


class QuarantinesTab(PagedTab):
    name = _("Quarantines")
    slug = "quarantines"
    table_classes = (QuarantinesTable,)

    def read_quarantines(self, table: PagedTable) -> list[Row]:
        network = calls.network(self.request)
        denies = [it for it in quarantines.marked_groups(network) if quarantines.cuts_off(it)]
        held = {
            (kind, it) for group in denies for kind in _KINDS for it in group[f"provider_{kind}s"]
        }
        page = table.page_of(sorted(held, reverse=True))
        ids = [it for kind, it in page if kind == "port"]
        ports = {it["id"]: it for it in api.with_ids(network, "ports", ids)}
        projects = calls.project_names(self.request) if ids else {}

        def row(kind: str, its_id: str) -> Row:
            found = {"id": its_id, "what": _KINDS[kind], "name": its_id, "link": None}
            if port := ports.get(its_id):
                found |= {
                    "name": port["name"] or its_id,
                    "link": links.port_url(its_id),
                    "addresses": ", ".join(it["ip_address"] for it in port["fixed_ips"]),
                    "project": projects.get(port["project_id"], port["project_id"]),
                }
                # Such a port is released with its server.
                if ("server", server := port["device_id"].lower()) in held:
                    found |= {"release": ("server", server)}
            return {"release": (kind, its_id)} | found

        return [row(*it) for it in page]


class OverviewTabs(tabs.TabGroup):
    slug = "provider_firewall"
    tabs = (GroupsTab, HostsTab, QuarantinesTab)


class IndexView(tabs.TabbedTableView):
    tab_group_class = OverviewTabs
    template_name = "fastsg/tabs.html"
    page_title = _("Provider Firewall")
