"""The noisy project of the `neighbour` measure. It makes its changes as an ordinary member."""

import contextlib
import ipaddress
import time
from collections.abc import Callable, Iterator, Sequence

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.errors import WaitTimeout
from networking_fastsg.sandbox.waiting import wait_until
from tools.bench import plugging
from tools.bench.neutron import NeutronStage
from tools.bench.packets import Knock
from tools.bench.plan import LOADED_SETS, PATIENCE
from tools.bench.stage import STRANGER, repeating

_FIRST_ADDRESS = ipaddress.IPv4Address("100.64.0.0")


class Noisy:
    def __init__(self, stage: NeutronStage) -> None:
        self._stage = stage
        self._api = stage.api.as_project("noisy")
        self._group, self._lobby = self._api.create_group(), self._api.create_group()
        self._addresses = self._api.create("address_group")
        self._api.create_rule(self._group, remote_group_id=self._group["id"])
        self._api.create_rule(self._group, remote_address_group_id=self._addresses["id"])
        vms = [plugging.create_and_plug(stage, [group]) for group in (self._group, self._lobby)]
        self._resident, self._visitor = vms
        stage.compute.wait_active(vms)
        stage.settle()
        self._loads = 0
        self._loading_rules: list[Resource] = []

    @contextlib.contextmanager
    def churning(self, report_rate: Callable[[float], None]) -> Iterator[None]:
        """Runs a client for each kind of change, which is more than the API has workers."""
        started = time.monotonic()
        with repeating(self._flip_rule, self._flip_address, self._flip_membership) as rounds:
            yield
        report_rate(2 * len(rounds) / (time.monotonic() - started))

    def _flip_rule(self) -> None:
        rule = self._api.create_rule(self._group, "tcp", 80)
        self._api.delete("security_group_rule", rule["id"])

    def _flip_address(self) -> None:
        for action in ("add", "remove"):
            self._api.change_addresses(action, self._addresses, "192.0.2.1/32")

    def _flip_membership(self) -> None:
        for groups in ([self._lobby, self._group], [self._lobby]):
            self._api.set_groups(self._visitor.port, groups)

    def load(self) -> list[Knock]:
        """Names fresh address groups in one request. Returns probes from all over them."""
        size = self._stage.plan.set_addresses
        # Only every other address is taken, so that no two merge into a prefix.
        hosts = [str(_FIRST_ADDRESS + 2 * n) for n in range(LOADED_SETS * size)]
        sets = [[f"{host}/32" for host in hosts[n::LOADED_SETS]] for n in range(LOADED_SETS)]
        groups = [self._stage.address_group(self._api, cidrs) for cidrs in sets]
        self._stage.settle()
        # Each load has a port of its own, so that nothing left of an earlier load can pass for this
        # one.
        self._loads += 1
        port = plugging.FIRST_RULE_PORT + self._loads
        rule = {"security_group_id": self._group["id"], "direction": "ingress", "protocol": "udp"}
        rule |= {"port_range_min": port, "port_range_max": port}
        self._loading_rules = self._api.create_many(
            "security_group_rule", [rule | {"remote_address_group_id": g["id"]} for g in groups]
        )
        places = (0, size // 2, size - 1)
        return [Knock(cidrs[at].removesuffix("/32"), port) for cidrs in sets for at in places]

    def seconds_to_enforce(self, probes: Sequence[Knock]) -> float:
        """Returns the seconds from now until all probes have passed, or the limit."""
        started, limit = time.monotonic(), self._stage.plan.load_seconds
        with contextlib.suppress(WaitTimeout), self._stage.wire.lines([self._resident]) as [line]:
            line.announce()
            for probe in probes:
                passed = line.wait_filtering(probe, STRANGER, started + limit - time.monotonic())
            return min(passed - started, limit)
        return limit

    def unload(self) -> None:
        """Returns once the switch is rid of the flows, since a host's budget admits one load."""
        for rule in self._loading_rules:
            self._api.delete("security_group_rule", rule["id"])
        switch, few = self._stage.switch, self._stage.plan.set_addresses
        wait_until(lambda: switch.flow_count() < few, "the load to leave the switch", PATIENCE, 1)
