"""What the API tests need beyond the sandbox's client."""

import contextlib
import uuid
from urllib.parse import urlencode

import pytest

from networking_fastsg.sandbox import Api, ApiError


class Caller(Api):
    def create_provider_group(self, **fields):
        return self.create_group(provider_class="provider", **fields)

    def create_member(self, *groups, **fields):
        return self.create_port(self.create_network(), groups, **fields)

    def share(self, kind, item, project):
        return self.create(
            "rbac_policy",
            object_type=kind,
            object_id=item["id"],
            action="access_as_shared",
            target_tenant=project,
        )

    def verdict(self, port_id, **question):
        query = urlencode({"port_id": port_id, **question}, doseq=True)
        return self.request("GET", f"security-group-verdict?{query}")["security_group_verdict"]

    def hosts(self, **query):
        return {it["host"]: it for it in self.find("security_group_host", **query)}


@contextlib.contextmanager
def scopes_removed(admin):
    """Gives a maker of scoped groups, and leaves no scope on the cloud, however it was set."""

    def make(scope="cloud", **fields):
        return admin.create_provider_group(provider_scope=scope, **fields)

    try:
        yield make
    finally:
        for group in admin.find(
            "security_group", provider_scope=["project", "cloud", "ports"], fields="id"
        ):
            admin.update("security_group", group["id"], provider_scope="none")


def with_sorted_rules(group):
    """Neutron lists a group's rules in whatever order the database gives them."""
    rules = sorted(group["security_group_rules"], key=lambda rule: rule["id"])
    return group | {"security_group_rules": rules}


def new_project():
    return uuid.uuid4().hex


def rule_body(group, port, **fields):
    ports = {"protocol": "tcp", "port_range_min": port, "port_range_max": port}
    return {"security_group_id": group["id"], "direction": "ingress", **ports, **fields}


@contextlib.contextmanager
def refusal(status, message=None):
    with pytest.raises(ApiError, match=message) as raised:
        yield raised
    assert raised.value.status in (status if isinstance(status, tuple) else (status,))
