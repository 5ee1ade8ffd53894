"""Where the panel's pages are, and the buttons that lead to them."""

from typing import Any

from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from horizon import tables

from networking_fastsg.dashboard.paging import Row

_QUARANTINING = (("network", "update_security_group:provider_ports"),)


def url(page: str, *arguments: object) -> str:
    return str(reverse(f"horizon:admin:provider_firewall:{page}", args=arguments))


def port_url(port_id: str) -> str:
    page = reverse("horizon:admin:networks:ports:detail", args=[port_id])
    return f"{page}?tab=port_details__firewall"


class Enforce(tables.LinkAction):
    name = "enforce"
    verbose_name = _("Enforce")
    classes = ("ajax-modal",)
    policy_rules = (("network", "update_security_group:provider_mode"),)

    def allowed(self, request: Any, datum: Row) -> bool:
        return bool(datum["provider_mode"] == "audit")

    def get_link_url(self, datum: Row) -> str:
        return url("enforce", datum["id"])


class Quarantine(tables.LinkAction):
    name = "quarantine"
    verbose_name = _("Quarantine a Port or a Server")
    classes = ("ajax-modal",)
    policy_rules = _QUARANTINING

    def get_link_url(self, datum: Row | None = None) -> str:
        return url("choose")


class Release(tables.LinkAction):
    name = "release"
    verbose_name = _("Release")
    classes = ("ajax-modal",)
    policy_rules = _QUARANTINING

    def get_link_url(self, datum: Row) -> str:
        return url("release", *datum["release"])
