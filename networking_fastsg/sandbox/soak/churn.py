"""Random changes through the API. Each replaces something, so the cloud keeps its size."""

import collections
import contextlib
import http.client
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.errors import ApiError
from networking_fastsg.sandbox.soak.scene import Scene

_GROUPS, _RULES_PER_GROUP, _PORTS, _ADDRESSES = 6, 5, 12, 10
_NAME = "churn"
_PAUSE = 0.25


class Churn:
    """A change starts from what Neutron has, since a fault may have cut the last one short."""

    def __init__(self, scene: Scene, rng: random.Random) -> None:
        self.changes: collections.Counter[str] = collections.Counter()
        self.failures = 0
        self._scene = scene
        self._api = scene.cloud.api
        self._sql = scene.cloud.database.sql
        self._rng = rng
        self._address_group = self._api.create("address_group", name=_NAME)["id"]
        self._weights: dict[Callable[[], None], int] = {
            self._replace_rule: 8,
            self._replace_address: 3,
            self._regroup_port: 4,
            self._change_pairs: 2,
            self._replace_port: 3,
            self._replace_group: 1,
        }
        for _ in range(_GROUPS):
            self._api.create_group(_NAME)
        for _ in range(_PORTS):
            self._replace_port()
        for _ in range(_GROUPS * _RULES_PER_GROUP):
            self._replace_rule()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stopping = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(self._run, stopping)
            try:
                yield
            finally:
                stopping.set()
            done.result()

    def _run(self, stopping: threading.Event) -> None:
        import pymysql  # Late, so that a missing extra is named by the requirements check.

        while not stopping.wait(self._rng.uniform(0, 2 * _PAUSE)):
            [change] = self._rng.choices(list(self._weights), list(self._weights.values()))
            try:
                change()
            except (ApiError, OSError, http.client.HTTPException, pymysql.OperationalError):
                self.failures += 1
            else:
                self.changes[change.__name__] += 1

    def _named(self, table: str) -> list[Resource]:
        """Oldest first, so that a seed makes the same choices whatever the ids are."""
        return self._sql(f"SELECT id FROM {table} WHERE name = %s ORDER BY standard_attr_id", _NAME)

    def _some_groups(self) -> list[Resource]:
        groups = self._rng.sample(self._named("securitygroups"), self._rng.randint(1, 2))
        # The watched group's members change too.
        return [*groups, self._scene.group] if self._rng.random() < 0.3 else groups

    def _some_prefix(self) -> str:
        return f"10.{self._rng.randint(1, 255)}.{self._rng.randrange(256)}.0/24"

    def _replace_rule(self) -> None:
        rng, groups = self._rng, self._named("securitygroups")
        low = rng.randrange(10_000, 60_000)
        remotes: list[Resource] = [
            {},
            {"remote_ip_prefix": self._some_prefix()},
            {"remote_group_id": rng.choice([*groups, self._scene.group])["id"]},
            {"remote_address_group_id": self._address_group},
        ]
        self._api.create_rule(
            rng.choice(groups),
            rng.choice(["tcp", "udp"]),
            description=_NAME,
            direction=rng.choice(["ingress", "egress"]),
            port_range_min=low,
            port_range_max=low + rng.choice([0, 0, 9, 100]),
            **rng.choice(remotes),
        )
        rules = self._sql(
            "SELECT r.id FROM securitygrouprules r JOIN standardattributes a"
            " ON a.id = r.standard_attr_id WHERE a.description = %s ORDER BY a.id",
            _NAME,
        )
        for rule in self._surplus(rules, _GROUPS * _RULES_PER_GROUP):
            self._api.delete("security_group_rule", rule["id"])

    def _replace_address(self) -> None:
        path = f"address-groups/{self._address_group}"
        held = sorted(self._api.show("address_group", self._address_group)["addresses"])
        if (prefix := self._some_prefix()) not in held:
            self._api.request("PUT", f"{path}/add_addresses", {"addresses": [prefix]})
        if surplus := self._rng.sample(held, max(0, len(held) - _ADDRESSES)):
            self._api.request("PUT", f"{path}/remove_addresses", {"addresses": surplus})

    def _regroup_port(self) -> None:
        self._api.set_groups(self._rng.choice(self._named("ports")), self._some_groups())

    def _change_pairs(self) -> None:
        pairs = [{"ip_address": self._some_prefix()} for _ in range(self._rng.randrange(3))]
        port = self._rng.choice(self._named("ports"))
        self._api.update("port", port["id"], allowed_address_pairs=pairs)

    def _replace_port(self) -> None:
        computes = self._scene.cloud.computes
        compute = self._rng.choice(computes)
        port = self._api.create_port(self._scene.network, self._some_groups(), name=_NAME)
        compute.plug_many([port], wait=False)
        for surplus in self._surplus(self._named("ports"), _PORTS):
            self._api.delete("port", surplus["id"])
        existing = {row["id"] for row in self._sql("SELECT id FROM ports")}
        for compute in computes:
            compute.unplug(*(vm for vm in compute.vms if vm.id not in existing))

    def _replace_group(self) -> None:
        new = self._api.create_group(_NAME)
        for old in self._named("securitygroups")[:-_GROUPS]:
            for port in self._api.find("port", security_groups=old["id"]):
                kept = set(port["security_groups"]) - {old["id"]} | {new["id"]}
                self._api.update("port", port["id"], security_groups=sorted(kept))
            self._api.delete("security_group", old["id"])

    def _surplus(self, items: list[Resource], kept: int) -> list[Resource]:
        return self._rng.sample(items, max(0, len(items) - kept))
