"""A provider group's page: its rules and their use, and the traffic that it meets."""

import functools
from typing import Any

from django.utils.translation import gettext_lazy as _
from horizon import tabs

from networking_fastsg.client import api, statuses
from networking_fastsg.dashboard import calls, rule_tables, words
from networking_fastsg.dashboard.paging import PagedTab, PagedTable, Row, column
from networking_fastsg.dashboard.provider_firewall import links


def group_or_redirect(request: Any, group_id: object) -> dict[str, Any]:
    try:
        return api.group(calls.network(request), str(group_id))
    except calls.FAILURES as error:
        raise calls.redirection(request, links.url("index"), error) from None


class UsedRulesTable(rule_tables.RulesTable):
    last_matched = column("last_matched", _("Last Matched"))

    class Meta:
        name = "rules"
        verbose_name = _("Rules")


class RulesTab(PagedTab):
    name = _("Rules")
    slug = "rules"
    table_classes = (UsedRulesTable,)

    def read_rules(self, table: PagedTable) -> list[Row]:
        group = self.tab_group.kwargs["group"]
        usage = api.usage(calls.network(self.request), group["id"])
        self.notes.append(_("Matches are known since %s.") % words.time(usage["since"]))
        self.warnings += (_("There may have been more matches. %s.") % it for it in usage["causes"])
        matched = {it["id"]: it["last_matched_at"] for it in usage["rules"]}
        return [
            row | {"last_matched": words.ago(at) if (at := matched.get(row["id"])) else _("Never")}
            for row in rule_tables.rows(self.request, table.page_of(rule_tables.in_order(group)))
        ]


class ProjectsTable(PagedTable):
    sentence: object = _("The group has matched nothing.")
    project = column("project", _("Project"))
    packets = column("packets", _("Packets"))
    last_seen = column("last_seen", _("Last Seen"))

    class Meta:
        name = "projects"
        verbose_name = _("By Project")
        hidden_title = False


class PortsTable(ProjectsTable):
    port = column("port", _("Port"), link=lambda row: links.port_url(row["port_id"]))

    class Meta:
        name = "ports"
        verbose_name = _("By Port")
        hidden_title = False
        columns = ("port", "project", "packets", "last_seen")


class TrafficTab(PagedTab):
    name = _("Traffic")
    slug = "traffic"
    table_classes = (ProjectsTable, PortsTable)

    def allowed(self, request: Any) -> bool:
        group = self.tab_group.kwargs["group"]
        is_audit, denies = group["provider_mode"] == "audit", group["provider_action"] == "deny"
        if denies:
            self.name = _("Who Would Be Hurt") if is_audit else _("Dropped Traffic")
        return bool(is_audit or denies)

    def read_projects(self, table: PagedTable) -> list[Row]:
        return self._rows(table, "project")

    def read_ports(self, table: PagedTable) -> list[Row]:
        rows = self._rows(table, "port")
        names = calls.names(self.request, "ports", (it["port_id"] for it in rows))
        return [it | {"port": names.get(it["port_id"], it["port_id"])} for it in rows]

    def _rows(self, table: PagedTable, by: str) -> list[Row]:
        group = self.tab_group.kwargs["group"]
        found = api.traffic(calls.network(self.request), security_group_id=group["id"], by=by)
        self.warnings += (it for it in words.gaps(found) if it not in self.warnings)
        if found["silent_hosts"]:
            table.sentence = _("The hosts that answered have no records.")
        if found["since"]:
            self.notes = [_("These records start at %s.") % words.time(found["since"])]
        verdict = "audited" if group["provider_mode"] == "audit" else "dropped"
        records = [it for it in found["records"] if it["verdict"] == verdict]
        return [
            it
            | {"id": at, "last_seen": words.ago(it["last_seen"])}
            | {"project": calls.project_names(self.request).get(it["project_id"], it["project_id"])}
            for at, it in enumerate(table.page_of(records))
        ]


class GroupTabs(tabs.DetailTabsGroup):
    slug = "provider_group"
    tabs = (RulesTab, TrafficTab)


class GroupView(tabs.TabbedTableView):
    tab_group_class = GroupTabs
    template_name = "fastsg/group.html"
    page_title = "{{ group.name|default:group.id }}"

    @functools.cached_property
    def _group(self) -> dict[str, Any]:
        return group_or_redirect(self.request, self.kwargs["group_id"])

    def get_tabs(self, request: Any, **kwargs: Any) -> Any:
        return super().get_tabs(request, group=self._group)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        group, context = self._group, dict(super().get_context_data(**kwargs))
        try:
            status = statuses.of_group(calls.network(self.request), group["id"])
            context |= {"status": words.state(status["status"]), "causes": status["causes"]}
        except calls.FAILURES as error:
            context |= {"status": calls.sentence(error)}
        return context | {
            "group": group,
            "effect": words.effect(group),
            "action": words.action(group),
            "scope": words.SCOPES[group["provider_scope"]],
            "exempt": exempt_projects(self.request, group),
            "enforce_url": group["provider_mode"] == "audit" and links.url("enforce", group["id"]),
        }


def exempt_projects(request: Any, group: dict[str, Any]) -> list[str]:
    ids = group.get("provider_exempt_projects", ())
    names = calls.project_names(request) if ids else {}
    return sorted(names.get(it, it) for it in ids)
