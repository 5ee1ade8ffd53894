"""The groups that ``openstack port quarantine`` makes."""

from tests.behaviour.lab import any_traffic


def quarantine(api, *ports):
    return _group(api, "deny", [*any_traffic(), *any_traffic(egress=True)], ports)


def exception(api, rules, *ports):
    return _group(api, "allow", rules, ports)


def _group(api, action, rules, ports):
    settings = {"provider_action": action, "provider_priority": 0, "provider_scope": "ports"}
    group = api.create_group(provider_class="provider", provider_quarantine=True, **settings)
    api.create_many(
        "security_group_rule", [it | {"security_group_id": group["id"]} for it in rules]
    )
    return api.update("security_group", group["id"], provider_ports=[it.id for it in ports])
