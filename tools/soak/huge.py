"""Huge address groups that come to both hosts and leave them again, a fresh one in each round."""

import ipaddress
import random
import time

from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox.api import Api, Resource
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.waiting import wait_until
from tools.soak.actor import Actor

_FIRST_ADDRESS = ipaddress.IPv4Address("100.64.0.0")
_PAUSE = 2


class HugeSets(Actor):
    """During a round, rules name and un-name the last round's set and the new one at random.
    Every round ends with just the new one named, so that sizes compare like with like.
    """

    def __init__(
        self, cloud: Cloud, api: Api, network: Resource, size: int, rng: random.Random
    ) -> None:
        super().__init__(rng, _PAUSE, {self._flip_huge_set: 1})
        self.size = size
        self._cloud = cloud
        self._sql = cloud.database.sql
        self._api = api
        self._group = api.create_group("huge")
        for compute in cloud.computes:
            compute.plug_hollow([compute.bind(api.create_port(network, [self._group]))])
        # The newest is last.
        self._in_play: list[str] = []
        self._retired_at: dict[str, float] = {}

    def begin_round(self) -> None:
        """The publisher hears nothing of SQL, so it only touches sets that are not published."""
        published = {row["name"] for row in self._sql("SELECT name FROM fastsg_sets")}
        for id in [id for id in self._retired_at if SetKind.ADDRESSES.of(id) not in published]:
            self._sql("DELETE FROM address_associations WHERE address_group_id = %s", id)
            del self._retired_at[id]
        first = _FIRST_ADDRESS + self._rng.randrange(self.size)
        cidrs = [f"{first + n}/32" for n in range(self.size)]
        [fresh] = self._cloud.bulk.address_groups(self._api.project, [cidrs])
        self._in_play.append(fresh["id"])

    def end_round(self, timeout: float) -> None:
        wait_until(lambda: self._attempt(self._keep_newest), "the API to work", timeout, 1)

    def published_by_right(self, retention: float) -> list[str]:
        """Returns the sets in play, and those that the server need not have collected yet."""
        recent = [id for id, at in self._retired_at.items() if time.monotonic() - at < retention]
        return [SetKind.ADDRESSES.of(id) for id in self._in_play + recent]

    def _flip_huge_set(self) -> None:
        id = self._rng.choice(self._in_play)
        self._set_named(id, not self._rules_naming(id))

    def _keep_newest(self) -> None:
        *older, newest = self._in_play
        self._set_named(newest, True)
        for id in older:
            self._set_named(id, False)
        self._retired_at |= dict.fromkeys(older, time.monotonic())
        self._in_play = [newest]

    def _set_named(self, id: str, named: bool) -> None:
        rules = self._rules_naming(id)
        if not named:
            for rule in rules:
                self._api.delete("security_group_rule", rule["id"])
        elif not rules:
            self._api.create_rule(self._group, "tcp", 443, remote_address_group_id=id)

    def _rules_naming(self, id: str) -> list[Resource]:
        return self._sql("SELECT id FROM securitygrouprules WHERE remote_address_group_id = %s", id)
