"""Registers the panel, for admins of a cloud that has the API."""

from typing import Any

import horizon
from django.utils.translation import gettext_lazy as _

from networking_fastsg.dashboard import calls


class ProviderFirewall(horizon.Panel):
    name = _("Provider Firewall")
    slug = "provider_firewall"
    permissions = ("openstack.services.network",)
    policy_rules = (("network", "context_is_admin"),)

    def allowed(self, context: Any) -> bool:
        return bool(super().allowed(context)) and calls.is_supported(context["request"])
