"""What a host says of itself with each check, and its answer to a question about a packet."""

from typing import NamedTuple, Self

from networking_fastsg.model import fields
from networking_fastsg.model.calls import CAUSE_LENGTH

MOST_PROBLEMS = 5


class Health(NamedTuple):
    version: str
    # It knows of a change that its switch does not have.
    behind: bool
    flows: int
    largest_project_flows: int
    flow_budget: int
    pending_ports: int
    problem_count: int
    # The first few, in words.
    problems: list[str]

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        counts = ("flows", "largest_project_flows", "flow_budget", "pending_ports", "problem_count")
        problems = fields.strings(wire, "problems")[:MOST_PROBLEMS]
        return cls(
            version=fields.value(wire, "version", str)[:CAUSE_LENGTH],
            behind=fields.value(wire, "behind", bool),
            problems=[text[:CAUSE_LENGTH] for text in problems],
            **{name: fields.value(wire, name, int) for name in counts},
        )


class HostAnswer(NamedTuple):
    """Without a verdict, `reason` says in words why the host gives none."""

    verdict: str
    reason: str

    @classmethod
    def from_wire(cls, wire: object) -> Self:
        return cls(fields.value(wire, "verdict", str), fields.value(wire, "reason", str))


def verdict_of(allowed: bool | None) -> str:
    return {True: "allowed", False: "dropped", None: "undecided"}[allowed]
