"""The operator's part of a soak: ranked groups that keep changing."""

import random

from tools.soak.actor import Actor
from tools.soak.churn import Project
from tools.soak.scene import Scene

_GROUPS, _RULES_PER_GROUP = 3, 3
_PAUSE = 1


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
