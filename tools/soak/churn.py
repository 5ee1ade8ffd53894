"""Random changes through the API. Each replaces something, so the cloud keeps its size."""

import dataclasses
import random
from collections.abc import Sequence

from networking_fastsg.sandbox.api import Api, Resource
from networking_fastsg.sandbox.cloud import Cloud
from tools.soak.actor import Actor

_GROUPS, _RULES_PER_GROUP, _PORTS, _ADDRESSES = 6, 5, 12, 10


@dataclasses.dataclass(frozen=True)
class Project:
    api: Api
    network: Resource
    # All that the churn makes has this name, by which it finds them again.
    label: str
    # These groups stay, but their members change too.
    lasting_groups: Sequence[Resource] = ()
    # This is empty by default, since Neutron 29 does not let a member delete a port that Nova owns.
    device_owner: str = ""


class Churn(Actor):
    def __init__(self, cloud: Cloud, project: Project, pause: float, rng: random.Random) -> None:
        weights = {
            self._replace_rule: 8,
            self._replace_address: 3,
            self._regroup_port: 4,
            self._change_pairs: 2,
            self._replace_port: 3,
            self._replace_group: 1,
        }
        super().__init__(rng, pause, weights)
        self._computes = cloud.computes
        self._sql = cloud.database.sql
        self._project = project
        self._api = project.api
        self._label = project.label
        self._address_group = self._api.create("address_group", name=self._label)
        for _ in range(_GROUPS):
            self._api.create_group(self._label)
        for _ in range(_PORTS):
            self._replace_port()
        for _ in range(_GROUPS * _RULES_PER_GROUP):
            self._replace_rule()

    def _named(self, table: str) -> list[Resource]:
        """Returns the oldest first, so that a seed makes the same choices whatever the ids are."""
        query = f"SELECT id FROM {table} WHERE name = %s ORDER BY standard_attr_id"
        return self._sql(query, self._label)

    def _some_groups(self) -> list[Resource]:
        groups = self._rng.sample(self._named("securitygroups"), self._rng.randint(1, 2))
        return [*groups, *self._project.lasting_groups] if self._rng.random() < 0.3 else groups

    def _some_prefix(self) -> str:
        return f"10.{self._rng.randint(1, 255)}.{self._rng.randrange(256)}.0/24"

    def _replace_rule(self) -> None:
        rng, groups = self._rng, self._named("securitygroups")
        low = rng.randrange(10_000, 60_000)
        remotes: list[Resource] = [
            {},
            {"remote_ip_prefix": self._some_prefix()},
            {"remote_group_id": rng.choice([*groups, *self._project.lasting_groups])["id"]},
            {"remote_address_group_id": self._address_group["id"]},
        ]
        self._api.create_rule(
            rng.choice(groups),
            rng.choice(["tcp", "udp"]),
            description=self._label,
            direction=rng.choice(["ingress", "egress"]),
            port_range_min=low,
            port_range_max=low + rng.choice([0, 0, 9, 100]),
            **rng.choice(remotes),
        )
        rules = self._sql(
            "SELECT r.id FROM securitygrouprules r JOIN standardattributes a"
            " ON a.id = r.standard_attr_id WHERE a.description = %s ORDER BY a.id",
            self._label,
        )
        for rule in self._surplus(rules, _GROUPS * _RULES_PER_GROUP):
            self._api.delete("security_group_rule", rule["id"])

    def _replace_address(self) -> None:
        held = sorted(self._api.show("address_group", self._address_group["id"])["addresses"])
        if (prefix := self._some_prefix()) not in held:
            self._api.change_addresses("add", self._address_group, prefix)
        if surplus := self._rng.sample(held, max(0, len(held) - _ADDRESSES)):
            self._api.change_addresses("remove", self._address_group, *surplus)

    def _regroup_port(self) -> None:
        self._api.set_groups(self._rng.choice(self._named("ports")), self._some_groups())

    def _change_pairs(self) -> None:
        pairs = [{"ip_address": self._some_prefix()} for _ in range(self._rng.randrange(3))]
        port = self._rng.choice(self._named("ports"))
        self._api.update("port", port["id"], allowed_address_pairs=pairs)

    def _replace_port(self) -> None:
        compute = self._rng.choice(self._computes)
        fields = {"name": self._label, "device_owner": self._project.device_owner}
        port = self._api.create_port(self._project.network, self._some_groups(), **fields)
        compute.plug_many([port], wait=False)
        for surplus in self._surplus(self._named("ports"), _PORTS):
            self._api.delete("port", surplus["id"])
        existing = {row["id"] for row in self._named("ports")}
        for compute in self._computes:
            # It takes only its own VMs, from a copy of the list, since another project's churn runs
            # beside it.
            own = [vm for vm in list(compute.vms) if vm.port["name"] == self._label]
            compute.unplug(*(vm for vm in own if vm.id not in existing))

    def _replace_group(self) -> None:
        new = self._api.create_group(self._label)
        for old in self._named("securitygroups")[:-_GROUPS]:
            for port in self._api.find("port", security_groups=old["id"]):
                kept = set(port["security_groups"]) - {old["id"]} | {new["id"]}
                self._api.update("port", port["id"], security_groups=sorted(kept))
            self._api.delete("security_group", old["id"])

    def _surplus(self, items: list[Resource], kept: int) -> list[Resource]:
        return self._rng.sample(items, max(0, len(items) - kept))
