"""Lets Horizon's pages of a security group say what the group really does."""

from typing import Any

from django import template
from django.utils.translation import gettext as _

from networking_fastsg.client import api
from networking_fastsg.dashboard import calls, rule_tables, words

register = template.Library()


@register.simple_tag(takes_context=True)
def ranked_group(context: Any, group_id: str) -> dict[str, Any] | None:
    """Returns None for a group whose rules simply allow, as Horizon takes them to."""
    request = context["request"]
    if not calls.is_supported(request):
        return None
    try:
        group = api.group(calls.network(request), group_id)
    except calls.FAILURES as error:
        unknown = _("It is not known whether this group allows or denies.")
        return {"effect": f"{unknown} {calls.sentence(error)}"}
    if group["provider_action"] == "allow" and group["provider_mode"] == "enforce":
        return None
    table = rule_tables.RulesTable(request)
    table.data = table.fill(
        lambda it: rule_tables.rows(request, it.page_of(rule_tables.in_order(group)))
    )
    return {"effect": words.effect(group), "table": table}
