"""Defines a host's report of itself, and a question to it about a packet."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from networking_fastsg.model.calls import CAUSE_LENGTH

MOST_PROBLEMS = 5


class Health(NamedTuple):
    version: str
    # True if the host knows of a change that its switch does not have.
    behind: bool
    flows: int
    largest_project_flows: int
    flow_budget: int
    pending_ports: int
    problem_count: int
    # These are the first few problems, in words.
    problems: Sequence[str]

    def shortened(self) -> Self:
        problems = [text[:CAUSE_LENGTH] for text in self.problems[:MOST_PROBLEMS]]
        return self._replace(version=self.version[:CAUSE_LENGTH], problems=problems)


class HostQuestion(NamedTuple):
    """Asks whether a packet would pass a port. `packet` has the verdict API's parameters."""

    port_id: str
    packet: Mapping[str, str]


class HostAnswer(NamedTuple):
    """Without a verdict, `reason` says in words why the host gives none."""

    verdict: str
    reason: str


def verdict_of(allowed: bool | None) -> str:
    return {True: "allowed", False: "dropped", None: "undecided"}[allowed]
