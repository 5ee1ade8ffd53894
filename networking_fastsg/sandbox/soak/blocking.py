"""The operator's part of a soak: one deny that stays, and ranked groups that keep changing."""

import random

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.probes import Path
from networking_fastsg.sandbox.soak.actor import Actor
from networking_fastsg.sandbox.soak.churn import Project
from networking_fastsg.sandbox.soak.comparison import wait_right
from networking_fastsg.sandbox.soak.scene import Scene

_DENIED_PORT = 7002
_GROUPS, _RULES_PER_GROUP = 3, 3
_PAUSE = 1


def deny_a_path(scene: Scene) -> tuple[Resource, Path]:
    """A path that the server's own group allows, and the group that denies it by a block list."""
    api, path = scene.cloud.api, scene.client.to(scene.server, "udp", _DENIED_PORT)
    opening = api.create_rule(scene.group, "udp", _DENIED_PORT)
    if not path.passes(timeout=60 * scene.slowdown):
        raise SandboxError(f"rule {opening['id']} does not open {path}")
    blocked = api.create("address_group", addresses=[f"{scene.client.address()}/32"])
    settings = {"provider_action": "deny", "provider_priority": 10, "provider_scope": "ports"}
    ports = [scene.server.id]
    group = api.create_group("denying", provider_class="provider", provider_ports=ports, **settings)
    api.create_rule(group, "udp", _DENIED_PORT, remote_address_group_id=blocked["id"])
    wait_right(scene.cloud, 120 * scene.slowdown)
    scene.home.wait_quiet()
    return group, path


class Operator(Actor):
    """Its groups apply to one project, or to some of its ports."""

    def __init__(self, scene: Scene, target: Project, rng: random.Random) -> None:
        super().__init__(rng, _PAUSE, {self._rerank: 3, self._relist: 2, self._replace_rule: 2})
        self._api, self._target = scene.cloud.api, target
        self._owner = {"project_id": target.api.project}
        self._list = self._api.create("address_group", addresses=["192.0.2.0/25"])
        self.groups = [
            self._api.create_group("ranked", provider_class="provider", **self._owner)
            for _ in range(_GROUPS)
        ]
        for _ in range(_GROUPS):
            self._rerank()
            self._replace_rule()

    def _update(self, **settings: object) -> None:
        self._api.update("security_group", self._rng.choice(self.groups)["id"], **settings)

    def _rerank(self) -> None:
        choice = self._rng.choice
        self._update(
            provider_action=choice(["allow", "deny", "pass"]),
            provider_priority=choice([0, 5, 1000]),
            provider_mode=choice(["enforce", "enforce", "audit"]),
            provider_scope=choice(["none", "project", "project", "ports"]),
        )

    def _relist(self) -> None:
        ports = self._api.find("port", name=self._target.label, fields="id")
        chosen = self._rng.sample(ports, min(3, len(ports)))
        self._update(provider_ports=[port["id"] for port in chosen])

    def _replace_rule(self) -> None:
        rng = self._rng
        group = self._api.show("security_group", rng.choice(self.groups)["id"])
        for rule in group["security_group_rules"][_RULES_PER_GROUP - 1 :]:
            self._api.delete("security_group_rule", rule["id"])
        remote = rng.choice([{}, {"remote_address_group_id": self._list["id"]}])
        direction = rng.choice(["ingress", "egress"])
        port = rng.randrange(10_000, 60_000)
        self._api.create_rule(group, "tcp", port, direction=direction, **remote, **self._owner)
