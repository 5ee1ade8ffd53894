"""The rows of the report: each measure's figures, and the targets that they are held to."""

from collections.abc import Iterator
from dataclasses import replace

from tools.bench import figures, plan, shortcuts
from tools.bench.figures import Check, Figure, Unit, Verdict, number, rate, size
from tools.bench.results import Results

OURS, STOCK, HYBRID, OVN = plan.System


class Row:
    """It shows the figures that its checks rest on, and those that it is given."""

    def __init__(self, title: str, *parts: Check | Figure) -> None:
        self.title = title
        self.checks = [it for it in parts if isinstance(it, Check)]
        shown = (f for it in parts for f in (it.figures if isinstance(it, Check) else [it]))
        self.figures = list({figure.label: figure for figure in shown}.values())
        found = {check.verdict for check in self.checks}
        self.verdict = next((it for it in reversed(Verdict) if it in found), Verdict.MET)


class _Table:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._plan = results.plan

    def get(self, name: str, what: str, unit: Unit = figures.seconds, of: str = OURS) -> Figure:
        return Figure(f"{of}, {what}", self._results.get(of, name), unit)

    def pair(self, name: str, what: str, unit: Unit = figures.seconds) -> list[Figure]:
        return [self.get(name, what, unit, system) for system in (OURS, STOCK)]

    def better(
        self, name: str, what: str, factor: float, unit: Unit = figures.seconds, than: str = STOCK
    ) -> Check:
        theirs, ours = self.get(name, what, unit, than), self.get(name, what, unit)
        return figures.ratio(f"{what}, {factor}x better than {than}", theirs, ours, factor)

    def close(self, name: str, what: str, factor: float, unit: Unit = figures.seconds) -> Check:
        word, bounds = ("least", [factor]) if unit is rate else ("most", [0, factor])
        ours, stock = self.pair(name, what, unit)
        return figures.ratio(f"{what}, at {word} {factor}x stock's", ours, stock, *bounds)

    def flat(self, name: str, things: str, few: int, many: int, factor: float) -> Check:
        large, small = (self.get(name.format(n), f"{n:,} {things}") for n in (many, few))
        return figures.ratio(f"{many:,} within {factor}x of {few:,}", large, small, 0, factor)

    def changes(self) -> Iterator[Row]:
        sizes, step = self._plan, f"member/{self._plan.medium}"
        members, rules = f"{sizes.medium:,} members", f"{sizes.rules:,} rules"
        ours = self.get(f"{step}/from_request", members)
        stocks_reply = self.get("api/member_reply", "only the reply, its agent paused", of=STOCK)
        yield Row(
            "A member joins or leaves, to its first or last packet",
            figures.ratio(f"{members}, within stock's reply alone", ours, stocks_reply, 0, 1),
            self.get(f"{step}/from_request", members, of=STOCK),
            self.get(f"{step}/from_request", members, of=HYBRID),
            self.flat("member/{}/from_request", "members", sizes.small, sizes.most, 1.5),
        )
        yield Row(
            "The same from the database commit",
            self.better(f"{step}/from_commit", members, 1, than=OVN),
            self.better(
                f"member/{sizes.huge}/from_commit", f"{sizes.huge:,} members", 10, than=OVN
            ),
            self.flat("member/{}/from_commit", "members", sizes.small, sizes.most, 1.5),
        )
        yield Row(
            "Flow mods for it, and CPU of the agent and its helpers",
            figures.always("1 flow mod", self.get(f"{step}/flow_mods", "flow mods", number), 1),
            *(self.get(f"{step}/flow_mods", "flow mods", number, peer) for peer in (STOCK, OVN)),
            self.better(f"{step}/cpu", "CPU", 100),
        )
        yield Row(
            f"One rule added to {rules} on {sizes.local_ports} ports, to its first packet",
            self.better("rule/from_request", "enforced", 200),
            figures.always("its own 2 flows", self.get("rule/flow_mods", "flow mods", number), 2),
        )
        yield Row(
            f"Requests about a group of {rules}, to the API's reply",
            self.better("requests/create_port", "create a port", 8),
            self.better("requests/update_port", "move a port into it", 8),
            self.better("requests/show", "show it", 5),
            *self.pair("requests/list", "list it"),
            self.better("requests/bulk", f"create {rules} at once", 10),
            self.better("requests/add_address", f"add an address to {sizes.huge:,}", 5),
        )
        added = f"{sizes.added_addresses:,} addresses, to the reply"
        yield Row(
            "Addresses in one request",
            self.better("requests/add_addresses", added, 100),
            self.flat("deny/{}/loaded", "denied", sizes.block_list // 10, sizes.block_list, 12),
            self.get(f"deny/{sizes.block_list}/replied", f"{sizes.block_list:,}, to the reply"),
            self.get(f"deny/{sizes.block_list}/unloaded", f"{sizes.block_list:,} removed again"),
        )
        commands = (
            self.get("sync/sync", "address group sync"),
            self.get("sync/show", "address group show"),
        )
        yield Row(
            f"A feed changes {plan.SYNCED_CHANGES} of {sizes.block_list:,} addresses",
            figures.ratio("at most 2x as long as showing the group", *commands, 0, 2),
        )
        yield Row(
            "A port is created and plugged, to ACTIVE",
            *self.pair("rule/request_to_active", rules),
            self.better(f"plug/{sizes.medium}/request_to_active", members, 20),
            *self.pair("rule/plug_to_active", f"{rules}, from the plug"),
        )
        many = f"{sizes.cold_rules:,} rules"
        cold = self.get("provider/many_active", many), self.get("provider/few_active", "4 rules")
        yield Row(
            "From the plug, with a provider group and a cold tenant group, tenant_wait = 0",
            figures.ratio(f"{many} within 1.25x of 4", *cold, 0, 1.25),
            self.get("provider/many_landed", f"until the {many} are enforced"),
        )
        yield Row(
            f"{sizes.local_ports} ports at once, from the plug",
            self.better("burst/enforced", "all enforced", 10),
            self.better("burst/active", "all ACTIVE", 3),
            *self.pair("burst/server_cpu", "CPU of RPC server and database meanwhile"),
        )
        yield Row(
            "Agent restart, to in sync",
            self.better(f"restart/{sizes.medium}/in_sync", members, 3),
            self.flat("restart/{}/in_sync", "members", sizes.small, sizes.huge, 1.25),
            self.better(f"restart/{sizes.large}/bytes", f"bytes at {sizes.large:,}", 10, size),
        )
        yield Row(
            "Creating a port in a small group, to the API's reply",
            self.close("api/latency_1", "1 client", 1),
            self.close("api/latency_4", "4 clients", 1),
            self.close("api/rate_4", "ports by 4 clients", 0.9, rate),
        )

    def scale(self) -> Iterator[Row]:
        changes, last = self._plan.burst_changes, self.get("fleet/from_request", "to the last host")
        messages = self.get("fleet/burst_messages", "most messages to a host", number)
        yield Row(
            f"{self._plan.hosts:,} simulated hosts following one group",
            figures.usually("the last has a change within 1 s", last, 1),
            self.get("fleet/simulator_cpu", "the simulator's own CPU in that"),
            figures.usually(f"a message for 10 of {changes:,} changes", messages, changes // 10),
            self.get("fleet/burst_last", "end of the burst to the last host"),
            self.get("fleet/rest_cores", "cores at rest", number),
            self.get("fleet/rest_floor", "cores if the calls do nothing", number),
        )
        yield Row(
            "Bytes for each change to a host that follows nothing changed",
            figures.always("0 bytes", self.get("bystander/ours", "to that host", size), 0),
            self.get("bystander/follower", "to a follower", size),
            self.get("bystander/port_fanout", "the Port that a stock host gets", size),
        )
        yield from self._elsewhere()
        first, middle, most = counts = self._plan.memory_sizes
        used = {n: self.get(f"memory/{n}", f"{n:,} members", size) for n in counts}

        def slope(low: int, high: int) -> Figure:
            pairs = zip(used[low].values, used[high].values, strict=False)
            growth = [(after - before) / (high - low) for before, after in pairs]
            return Figure(f"each member from {low:,} to {high:,}", growth, size)

        slopes = slope(middle, most), slope(first, middle)
        yield Row(
            "Agent memory",
            *used.values(),
            figures.usually("at most 1 kB a member", slope(first, most), 1000),
            figures.ratio("linear: the second slope within 1.5x of the first", *slopes, 0, 1.5),
        )

    def _elsewhere(self) -> Iterator[Row]:
        sizes, count = self._plan, self._plan.hosts
        many, few = (
            self.get(f"life/{n}/bytes", f"{n:,} hosts", size) for n in (count, count // 10)
        )
        yield Row(
            f"Bytes for one VM's life, with {plan.FOLLOWERS} hosts in its group",
            self.better(f"life/{count}/bytes", f"{count:,} hosts", 300, size),
            figures.ratio(f"{count:,} hosts within 1.2x of {count // 10:,}", many, few, 0, 1.2),
            *self.pair(f"life/{count}/l2population", "what l2population adds on VXLAN", size),
        )
        parts: list[Check | Figure] = []
        for name, unit in (("cpu", figures.load), ("memory", size)):
            busy, idle = (
                self.pair(f"uninvolved/{name}_{it}", f"{name}, {it}", unit)
                for it in ("busy", "idle")
            )
            parts += (
                figures.ratio(f"{name} within 1.1x of idle", busy[0], idle[0], 0, 1.1),
                *busy,
                *idle,
            )
        yield Row(f"An agent, while {sizes.passing_ports:,} ports come and go elsewhere", *parts)
        hosts = {sizes.many_ports: sizes.many_denies, sizes.few_ports: sizes.few_denies}
        names = {ports: f"{ports} ports and {denies} denies" for ports, denies in hosts.items()}
        large, small = (self.get(f"quarantine/{n}", it) for n, it in names.items())
        yield Row(
            "A quarantine, to the port's last packet",
            figures.ratio("the larger host within 1.5x", large, small, 0, 1.5),
            *(self.get(f"quarantine/{n}_cpu", f"the agent's CPU, {it}") for n, it in names.items()),
        )

    def data_path(self) -> Iterator[Row]:
        checks = []
        for n, groups in ((1, "1 group"), (many := self._plan.many_groups, f"{many} groups")):
            checks.append(self.close(f"datapath/{n}/rate", f"connections, {groups}", 0.9, rate))
            checks.append(
                self.close(f"datapath/{n}/megaflows", f"megaflows, {groups}", 1.1, number)
            )
        yield Row("Data path", *checks)
        short, long = (f"{n:,} addresses" for n in (plan.SHORT_LIST, self._plan.block_list))
        without = self.get("deny/rate_without", "connections without them", rate)
        rates = {
            it: self.get(f"deny/rate_{n}", it, rate) for n, it in [("with", short), ("long", long)]
        }
        few = self.get("deny/megaflows_short", f"megaflows, {short}", number)
        more = self.get("deny/megaflows_long", f"megaflows, {long}", number)
        mods = self.get("deny/flow_mods", "flow mods for one more address", number)
        yield Row(
            f"{plan.RANKED_GROUPS} cloud-wide denies, one with a block list for both directions",
            *(
                figures.ratio(f"rate at least 0.9x, {n}", it, without, 0.9)
                for n, it in rates.items()
            ),
            figures.ratio("no more megaflows for the long list", more, few, 0, 1),
            self.get("deny/enforced", "from naming the long list until it is applied"),
            figures.always("1 flow for each direction", mods, 2),
        )

    def records(self) -> Row:
        def on_and_off(name: str, what: str, unit: Unit) -> list[Figure]:
            return [self.get(f"records/{name}_{it}", f"{what}, {it}", unit) for it in ("on", "off")]

        hosts, scan = self._plan.hosts, f"a scan of {self._plan.scanned_ports:,} ports"
        rates = on_and_off("rate", "connections", rate)
        cached = on_and_off("scan_megaflows", f"megaflows of {scan}", number)
        cpu, cpu_without = on_and_off("scan_cpu", "the agent's share of a core in it", figures.load)
        silent = self.get(f"records/{hosts}/silent", "silent hosts", number)
        return Row(
            "Traffic records, on against off",
            figures.ratio("connections at least 0.95x", rates[0], rates[1], 0.95),
            figures.ratio("megaflows at most 2x", cached[0], cached[1], 0, 2),
            figures.usually("at most 5% of a core", cpu, 0.05),
            cpu_without,
            self.get("records/scan_counted", "its packets recorded or counted", figures.share),
            self.get("records/revoked_scan", "another project's revocation during a scan"),
            self.get("records/revoked_quiet", "that on a quiet host"),
            self.get(f"records/{hosts}/seconds", f"a question to {hosts:,} simulated hosts"),
            figures.always("every host answers", silent, 0),
        )

    def multicast(self) -> Row:
        parts: list[Check | Figure] = []
        for count in (self._plan.local_ports, self._plan.many_receivers):
            step, to = f"multicast/{count}", f"{count:,} receivers"
            ours, stock = self.pair(f"{step}/share", f"copies delivered, {to}", figures.share)
            extra = self.get(f"{step}/extra", f"extra copies, {to}", number)
            parts += figures.never_under(f"every copy, {to}", ours, 1), stock
            parts.append(figures.never_over(f"none twice, {to}", extra, 0))
            parts += self.pair(f"{step}/rate", f"frames to all {to}", rate)
        return Row("Multicast that a rule admits, to the ports of one host", *parts)

    def neighbour(self) -> Row:
        def pair(name: str, what: str, limit: float = self._plan.neighbour_seconds) -> list[Figure]:
            """Counts a peer that is shut out before the API's reply as no wait at all."""
            found = self.pair(f"neighbour/{name}", what)
            return [replace(it, values=[max(0, n) for n in it.values], limit=limit) for it in found]

        parts: list[Check | Figure] = []
        for name in ("quiet", "load", "churn"):
            ours, stock = pair(f"{name}/revoked", f"revocation, {name}")
            parts += figures.never_over(f"worst revocation within 0.5 s, {name}", ours, 0.5), stock
            parts.append(pair(f"{name}/revoked_from_request", f"that from the request, {name}")[0])
            parts += pair(f"{name}/active", f"new port, {name}")
        for name in ("load", "churn"):
            busy, quiet = (pair(f"{it}/active", f"new port, {it}")[0] for it in (name, "quiet"))
            parts.append(figures.ratio(f"new port within 2x of quiet, {name}", busy, quiet, 0, 2))
        return Row(
            f"Another project loads {plan.LOADED_SETS * self._plan.set_addresses:,} addresses, or "
            "churns: API reply to last packet, and plug to ACTIVE",
            *parts,
            *pair("load/enforced", "until the load is enforced", self._plan.load_seconds),
            *self.pair("neighbour/churn/requests", "the churn's requests", rate),
        )

    def shortcuts(self) -> Row:
        def saves(name: str) -> Check:
            on, off = (self.get(f"shortcuts/{name}, {it}", f"{name}, {it}") for it in ("on", "off"))
            return figures.ratio(f"{name}, at most 0.8x", on, off, 0, 0.8)

        return Row("Each shortcut, on against off", *(saves(it.name) for it in shortcuts.CASES))


def rows(results: Results) -> list[Row]:
    table = _Table(results)
    return [
        *table.changes(),
        *table.scale(),
        *table.data_path(),
        table.records(),
        table.multicast(),
        table.neighbour(),
        table.shortcuts(),
    ]
