"""Turns samples into the words of a record, by what the host knows of their ports and groups."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from networking_fastsg.agent.engine import Engine
from networking_fastsg.agent.traffic.record_flows import Source
from networking_fastsg.agent.traffic.samples import Sample
from networking_fastsg.model.ids import folded
from networking_fastsg.model.rules import Direction, traits
from networking_fastsg.model.sets import SetKind, source_of
from networking_fastsg.model.traffic import AUDITED, DROPPED, Traffic, rule_tag
from networking_fastsg.pipeline.explain.views import Reason
from networking_fastsg.pipeline.flows.recording import Cause, Kind
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.ports.port import Wiring

# No verdict has this reason, since a verdict is about a packet that opens a connection.
INVALID = "invalid"


class _PortState(NamedTuple):
    source: Source
    quarantine: str
    # For each direction, this is why the port may lack a rule that it should have, if it may.
    shortfalls: Mapping[Direction, Reason | None]


def source_of_port(wiring: Wiring) -> Source:
    return Source(wiring.port.id, folded(wiring.port.project_id), wiring.port.ofport)


class Describer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # For each group, these are the digest of its rules and their ids by tag.
        self._rules: dict[str, tuple[int, dict[str, str]]] = {}

    def describe(self, samples: Collection[Sample]) -> Iterator[tuple[Kind, Traffic]]:
        """Leaves out the samples of a port that has gone."""
        ports, changed = self._engine.read(lambda host, _: self._look(host, samples))
        for group_id, (digest, entries) in changed.items():
            ids = map(source_of, entries.difference(traits(group_id)))
            self._rules[group_id] = digest, {rule_tag(it): it for it in ids}
        for sample in samples:
            port = ports.get(sample.ofport)
            if port and port.source.owner == sample.owner:
                yield sample.kind, self._traffic(sample, port)

    def _look(
        self, host: Host, samples: Collection[Sample]
    ) -> tuple[dict[int, _PortState], dict[str, tuple[int, set[str]]]]:
        flow_sets = host.set_loader.flow_sets.values()
        short = set[str]().union(*(it.reach.groups for it in flow_sets if it.is_past_budget))
        wirings = filter(None, map(host.ports.at, {it.ofport for it in samples}))
        self._rules = {it: its for it, its in self._rules.items() if it in host.groups.installed}
        changed = {}
        for group_id in {it.group_id for it in samples}:
            held = host.replica.sets.get(SetKind.RULES.of(group_id))
            if held and held.digest != self._rules.get(group_id, (None,))[0]:
                changed[group_id] = held.digest, set(held.entries)
        return {it.port.ofport: _state(host, it, short) for it in wirings}, changed

    def _traffic(self, sample: Sample, port: _PortState) -> Traffic:
        group_id = port.quarantine if sample.cause is Cause.SEALING else sample.group_id
        rules = self._rules.get(sample.group_id, (0, {}))[1]
        return Traffic(
            AUDITED if sample.cause is Cause.AUDIT else DROPPED,
            port.source.project_id,
            port.source.port_id,
            sample.direction.value,
            sample.peer,
            sample.protocol,
            sample.port,
            str(_reason(sample, group_id, port.shortfalls[sample.direction])),
            group_id,
            rules.get(sample.rule_tag, ""),
        )


def _state(host: Host, wiring: Wiring, past_budget: set[str]) -> _PortState:
    def shortfall(direction: Direction) -> Reason | None:
        if wiring.closed or wiring.port.id in host.ports.waiting:
            return Reason.PENDING
        if (wiring.port.id, direction) in host.problems.current:
            return Reason.LOOKUP_LIMIT
        return None if past_budget.isdisjoint(wiring.groups) else Reason.BUDGET

    quarantine = next((it for it, rank in wiring.in_force.steps if rank.isolates), "")
    return _PortState(source_of_port(wiring), quarantine, {it: shortfall(it) for it in Direction})


def _reason(sample: Sample, group_id: str, shortfall: Reason | None) -> str:
    if sample.cause is Cause.AUDIT:
        return Reason.RULE
    if sample.cause is Cause.SPOOFING:
        return Reason.ANTI_SPOOFING
    if sample.kind is Kind.DENIED:
        return Reason.DENY if group_id else shortfall or Reason.PENDING
    return INVALID if sample.is_invalid else shortfall or Reason.NO_RULE
