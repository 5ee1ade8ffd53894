"""The rows of the report: each measure's figures, and the targets that they are held to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from networking_fastsg.sandbox.bench.figures import (
    Check,
    Figure,
    Unit,
    Verdict,
    always,
    at_least,
    at_most,
    bounded,
    never_over,
    number,
    ratio,
    seconds,
    size,
)
from networking_fastsg.sandbox.bench.plan import (
    API_CLIENTS,
    LOADED_SETS,
    RANKED_GROUPS,
    SHORT_LIST,
    System,
)
from networking_fastsg.sandbox.bench.results import Results

OURS, STOCK, HYBRID, OVN = System


@dataclass(frozen=True)
class Row:
    title: str
    # A text is a remark, such as a ratio that has no target.
    figures: Sequence[Figure | str]
    checks: Sequence[Check]

    @property
    def verdict(self) -> Verdict:
        return Verdict.overall(check.verdict for check in self.checks)


class _Table:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._plan = results.plan

    def _get(self, system: System, name: str, detail: str = "", unit: Unit = seconds) -> Figure:
        label = f"{system}, {detail}" if detail else system.value
        return Figure(label, self._results.get(system, name), unit)

    def _pair(self, name: str, detail: str = "", unit: Unit = seconds) -> tuple[Figure, Figure]:
        return self._get(OURS, name, detail, unit), self._get(STOCK, name, detail, unit)

    def _other_clocks(self, step: str, peers: Sequence[System]) -> list[Figure | str]:
        """The reply may come after the packets, so the same trials are also timed from earlier."""
        found: list[Figure | str] = []
        for start in ("request", "commit"):
            ours = self._get(OURS, f"{step}/from_{start}", f"from the {start}")
            found.append(ours)
            for peer in peers:
                theirs = self._get(peer, f"{step}/from_{start}", f"from the {start}")
                factor = ratio(theirs, ours)
                found.append(f"{theirs}, {factor[1]}" if factor else theirs)
        return found

    def member(self) -> Row:
        step = f"member/{self._plan.medium}"
        ours, stock, hybrid = (self._get(s, f"{step}/from_reply") for s in (OURS, STOCK, HYBRID))
        return Row(
            "Member added or removed: API reply to first or last packet, "
            f"{self._plan.medium:,} members",
            [ours, stock, hybrid, *self._other_clocks(step, [STOCK, HYBRID])],
            [
                at_least("100x faster than openvswitch", stock, ours, 100),
                at_least("20x faster than iptables_hybrid", hybrid, ours, 20),
            ],
        )

    def commit(self) -> Row:
        small, medium, huge = sizes = self._plan.small, self._plan.medium, self._plan.huge
        ours, ovn = (
            {n: self._get(system, f"member/{n}/from_commit", f"{n:,} members") for n in sizes}
            for system in (OURS, OVN)
        )
        return Row(
            "The same from the database commit",
            [*ours.values(), *ovn.values()],
            [
                at_least(f"ahead of OVN at {medium:,}", ovn[medium], ours[medium], 1),
                at_least(f"10x faster than OVN at {huge:,}", ovn[huge], ours[huge], 10),
                at_most(f"{huge:,} within 1.5x of {small:,}", ours[huge], ours[small], 1.5),
            ],
        )

    def cost(self) -> Row:
        step = f"member/{self._plan.medium}"
        mods = [self._get(s, f"{step}/flow_mods", "flow mods", number) for s in (OURS, STOCK, OVN)]
        ours, stock = self._pair(f"{step}/cpu", "CPU")
        return Row(
            "Flow mods for it, and CPU of the agent and its helpers",
            [*mods, ours, stock, self._get(HYBRID, f"{step}/cpu", "CPU")],
            [
                always("1 flow mod", mods[0], 1),
                at_least("100x less CPU than openvswitch", stock, ours, 100),
            ],
        )

    def rule(self) -> Row:
        ours, stock = self._pair("rule/from_reply", "from the reply")
        mods = self._pair("rule/flow_mods", "flow mods", number)
        return Row(
            f"One rule added to a {self._plan.rules:,}-rule group "
            f"with {self._plan.local_ports} ports",
            [ours, stock, *self._other_clocks("rule", [STOCK]), *mods],
            [
                always("only that rule's 2 flows", mods[0], 2),
                at_least("50x faster than openvswitch", stock, ours, 50),
            ],
        )

    def plug(self) -> Row:
        groups = {
            f"{self._plan.medium:,} members": f"plug/{self._plan.medium}/active",
            f"{self._plan.rules:,} rules": "rule/plug_to_active",
        }
        pairs = {group: self._pair(name, group) for group, name in groups.items()}
        server = self._get(OURS, "rule/plug_server_cpu", "CPU of RPC server and database meanwhile")
        return Row(
            "Port created and plugged into either group: plug to ACTIVE",
            [*(figure for pair in pairs.values() for figure in pair), server],
            [
                at_least(f"20x faster than openvswitch, {group}", stock, ours, 20)
                for group, (ours, stock) in pairs.items()
            ],
        )

    def provider(self) -> Row:
        many = f"{self._plan.cold_rules:,} rules"
        few_active = self._get(OURS, "provider/few_active", "4 rules")
        many_active = self._get(OURS, "provider/many_active", many)
        landed = self._get(OURS, "provider/many_landed", f"until the {many} are enforced")
        return Row(
            "The same with a provider group and a cold tenant group, tenant_wait = 0",
            [few_active, many_active, landed],
            [at_most(f"{many} within 1.25x of 4", many_active, few_active, 1.25)],
        )

    def burst(self) -> Row:
        enforced = self._pair("burst/enforced", "all enforced")
        active = self._pair("burst/active", "all ACTIVE")
        server = self._pair("burst/server_cpu", "CPU of RPC server and database meanwhile")
        return Row(
            f"{self._plan.local_ports} ports created and plugged at once",
            [*enforced, *active, *server],
            [
                at_least("enforced 10x sooner than openvswitch", enforced[1], enforced[0], 10),
                at_least("ACTIVE at least as soon", active[1], active[0], 1),
            ],
        )

    def restart(self) -> Row:
        plan = self._plan
        small, huge = (
            self._get(OURS, f"restart/{n}/in_sync", f"{n:,} members")
            for n in (plan.small, plan.huge)
        )
        times = self._pair(f"restart/{plan.large}/in_sync", f"{plan.large:,} members")
        ours, stock = self._pair(f"restart/{plan.large}/bytes", f"bytes at {plan.large:,}", size)
        return Row(
            "Agent restart to in sync",
            [small, huge, *times, ours, stock],
            [
                at_most(f"{plan.huge:,} members within 1.25x of {plan.small:,}", huge, small, 1.25),
                at_least("10x fewer bytes than openvswitch", stock, ours, 10),
            ],
        )

    def api(self) -> Row:
        figures: list[Figure] = []
        checks = []
        for count in API_CLIENTS:
            clients = f"{count} client{'s' if count > 1 else ''}"
            latency = self._pair(f"api/latency_{count}", f"latency, {clients}")
            rate = self._pair(f"api/rate_{count}", f"ports a second, {clients}", number)
            figures += [*latency, *rate]
            checks += [
                at_most(f"latency at most 1.1x stock's, {clients}", *latency, 1.1),
                at_least(f"throughput at least 0.9x stock's, {clients}", *rate, 0.9),
            ]
        return Row("Port creation through the API", figures, checks)

    def fleet(self) -> Row:
        changes = self._plan.burst_changes
        last = self._get(OURS, "fleet/from_commit", "commit to the last host")
        messages = self._get(OURS, "fleet/burst_messages", "most messages to a host", number)
        rest = self._get(OURS, "fleet/rest_cores", "cores at rest", number)
        return Row(
            f"{self._plan.hosts:,} simulated hosts following one group",
            [
                last,
                self._get(OURS, "fleet/simulator_cpu", "the simulator's own CPU in that"),
                messages,
                self._get(OURS, "fleet/burst_last", "end of the burst to the last host"),
                rest,
                self._get(OURS, "fleet/rest_rpc", "of which the RPC server", number),
                self._get(OURS, "fleet/rest_floor", "cores if the calls do nothing", number),
            ],
            [
                bounded("the last has a change within 1 s", last, lambda time: time <= 1),
                bounded(
                    f"{changes:,} changes coalesce into at most {changes // 10} messages",
                    messages,
                    lambda count: count <= changes // 10,
                ),
                bounded("under 0.25 cores at rest", rest, lambda cores: cores < 0.25),
            ],
        )

    def bystander(self) -> Row:
        ours = self._get(OURS, "bystander/ours", "to that host", size)
        follower = self._get(OURS, "bystander/follower", "to a follower", size)
        fanout = Figure(
            "Neutron's Port fanout", self._results.get(OURS, "bystander/port_fanout"), size
        )
        return Row(
            "Bytes for each change to a host that follows nothing changed",
            [ours, follower, fanout],
            [always("0 from fastsg", ours, 0)],
        )

    def memory(self) -> Row:
        first, middle, last = sizes = self._plan.memory_sizes
        resident = {n: self._get(OURS, f"memory/{n}", f"{n:,} members", size) for n in sizes}

        def slope(low: int, high: int) -> Figure:
            pairs = zip(resident[low].values, resident[high].values, strict=False)
            growth = [(after - before) / (high - low) for before, after in pairs]
            return Figure(f"each member from {low:,} to {high:,}", growth, size)

        lower, upper = slope(first, middle), slope(middle, last)
        return Row(
            "Agent memory",
            [*resident.values(), lower, upper],
            [
                bounded("under 1 kB a member", slope(first, last), lambda each: each < 1000),
                at_most("linear: the second slope within 1.5x of the first", upper, lower, 1.5),
            ],
        )

    def datapath(self) -> Row:
        figures: list[Figure] = []
        checks = []
        for count in (1, self._plan.many_groups):
            groups = f"{count} group{'s' if count > 1 else ''}"
            rate = self._pair(f"datapath/{count}/rate", f"connections a second, {groups}", number)
            flows = self._pair(f"datapath/{count}/megaflows", f"megaflows, {groups}", number)
            figures += [*rate, *flows]
            checks += [
                at_least(f"rate at least 0.9x stock's, {groups}", *rate, 0.9),
                at_most(f"megaflows at most 1.1x stock's, {groups}", *flows, 1.1),
            ]
        return Row("Data path", figures, checks)

    def deny(self) -> Row:
        def get(name: str, detail: str, unit: Unit = number) -> Figure:
            return self._get(OURS, f"deny/{name}", detail, unit)

        short, long = (f"{count:,} addresses" for count in (SHORT_LIST, self._plan.block_list))
        without = get("rate_without", "connections a second without them")
        rates = get("rate_with", f"with them, {short}"), get("rate_long", f"with them, {long}")
        few, many = (
            get("megaflows_short", f"megaflows, {short}"),
            get("megaflows_long", f"megaflows, {long}"),
        )
        enforced = get("enforced", "from naming the long list until it is applied", seconds)
        mods = get("flow_mods", "flow mods for one more address")
        return Row(
            f"{RANKED_GROUPS} cloud-wide denies, one with a block list for both directions",
            [without, *rates, few, many, enforced, mods],
            [
                at_least(f"rate at least 0.9x, {short}", rates[0], without, 0.9),
                at_least(f"rate at least 0.9x, {long}", rates[1], without, 0.9),
                at_most("no more megaflows for the long list", many, few, 1),
                always("1 flow for each direction", mods, 2),
            ],
        )

    def neighbour(self) -> Row:
        plan = self._plan

        def pair(name: str, detail: str, limit: float = plan.neighbour_seconds) -> list[Figure]:
            return [replace(f, limit=limit) for f in self._pair(f"neighbour/{name}", detail)]

        conditions = {"quiet": "quiet", "load": "during the load", "churn": "during the churn"}
        figures: list[Figure] = []
        checks = []
        quiet = pair("quiet/active", "")[0]
        for name, when in conditions.items():
            revoked = pair(f"{name}/revoked", f"revocation, {when}")
            requested = pair(f"{name}/revoked_from_request", "the same from the request")
            active = pair(f"{name}/active", f"new port, {when}")
            figures += [*revoked, requested[0], *active]
            checks.append(never_over(f"worst revocation within 0.5 s, {when}", revoked[0], 0.5))
            if name != "quiet":
                checks.append(at_most(f"new port within 2x of quiet, {when}", active[0], quiet, 2))
        figures += pair("load/enforced", "until the load is enforced", plan.load_seconds)
        figures += self._pair("neighbour/churn/requests", "the churn's requests a second", number)
        return Row(
            f"Another project loads {LOADED_SETS * plan.set_addresses:,} addresses, or churns: "
            "API reply to last packet, and plug to ACTIVE",
            figures,
            checks,
        )


def rows(results: Results) -> list[Row]:
    table = _Table(results)
    return [
        table.member(),
        table.commit(),
        table.cost(),
        table.rule(),
        table.plug(),
        table.provider(),
        table.burst(),
        table.restart(),
        table.api(),
        table.fleet(),
        table.bystander(),
        table.memory(),
        table.datapath(),
        table.deny(),
        table.neighbour(),
    ]
