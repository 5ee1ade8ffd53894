"""Shows a limit that is reached in the host's problems, and in a verdict."""

from collections.abc import Mapping
from typing import NamedTuple

from networking_fastsg.model.packet import Packet
from networking_fastsg.pipeline.connection_limits import LIMIT_TEXT, SHARED
from networking_fastsg.pipeline.explain.verdicts import Explanation
from networking_fastsg.pipeline.explain.views import PortView, Reason
from networking_fastsg.pipeline.host import Host
from networking_fastsg.pipeline.ports.port import Wiring
from networking_fastsg.pipeline.problems import Problem


class Subject(NamedTuple):
    """The key of a problem with connections."""

    kind: str
    zone: int = 0


FULL_TABLE, NO_LIMITS = Subject("full connection table"), Subject("no connection limits")


def full_zone(zone: int) -> Subject:
    return Subject("full conntrack zone", zone)


def describe_full_zone(account: str, network_id: str) -> str:
    if account == SHARED:
        return f"Shared network {network_id} is at its limit of connections, for all its projects"
    return f"Project {account} is at its limit of connections on network {network_id}"


def replace_problems(host: Host, old: Mapping[Subject, str], new: Mapping[Subject, str]) -> None:
    for subject in old.keys() - new.keys():
        host.problems.clear(subject)
    for subject, text in new.items():
        host.problems.note(subject, Problem(text, is_external=True))


def is_tracked(wiring: Wiring) -> bool:
    return wiring.port.is_filtered or wiring.has_steps


def has_no_room(host: Host, wiring: Wiring) -> bool:
    """True if the switch would refuse the port another entry, as of the last reading."""
    subjects = (FULL_TABLE, full_zone(wiring.port.vlan))
    return is_tracked(wiring) and any(it in host.problems.current for it in subjects)


def without_room(explanation: Explanation, view: PortView, packet: Packet) -> Explanation:
    """Returns the verdict for a packet at a port that `has_no_room`."""
    stateless = {group.id for group in view.groups if group.stateless}
    needs_entry = explanation.reason is Reason.UNFILTERED or (
        explanation.reason is Reason.RULE
        and any(match.group not in stateless for match in explanation.matches)
    )
    if packet.is_flooded or not needs_entry:
        return explanation
    return explanation._replace(allowed=False, reason=Reason.CONNECTION_LIMIT, text=LIMIT_TEXT)
