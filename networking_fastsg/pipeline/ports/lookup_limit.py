"""Decides which of a port's groups the switch looks up, and what replaces a deny that it cannot."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from networking_fastsg.model import limits
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flows import priorities


class RankedLookups(NamedTuple):
    steps: Sequence[tuple[str, Rank]] = ()
    # True if all that is still undecided is dropped, in place of a deny or pass that does not fit.
    denies_rest: bool = False
    lookups: int = 0
    past_limit: Sequence[str] = ()


CLOSED = RankedLookups(denies_rest=True)


def of(
    remotes: Mapping[str, int], ranks: Mapping[str, Rank], broken: Collection[str] = ()
) -> RankedLookups:
    """`remotes` has the ranked groups in order, each with the number of its remote sets.

    Audit groups get the lookups that are left, so that they change no verdict.
    """
    listed = list(remotes)
    fitting: set[str] = set()
    past_limit, left, end = [], limits.MAX_LOOKUPS_PER_PORT, len(listed)
    for group_id in sorted(listed, key=lambda it: not ranks[it].enforces):
        if listed.index(group_id) > end:
            continue
        cost = limits.ranked_lookups(remotes[group_id])
        if cost > left:
            past_limit.append(group_id)
        elif group_id not in broken:
            fitting.add(group_id)
            left -= cost
            continue
        if ranks[group_id].blocks:
            end = listed.index(group_id)
    steps = [(it, ranks[it]) for it in listed if it in fitting]
    return RankedLookups(steps, end < len(listed), limits.MAX_LOOKUPS_PER_PORT - left, past_limit)


def of_frames_without_ip(ingress: RankedLookups, desired: DesiredFlows) -> tuple[bool, bool]:
    """Says whether the groups deny a frame that is not IP, and one whose VLAN tags may hide IP."""
    meets_a_block = False
    for group_id, rank in ingress.steps:
        meets_a_block |= rank.blocks
        if (
            rank.enforces
            and priorities.not_ip_flow(Direction.INGRESS, group_id).key in desired.flows
        ):
            return rank.action == Action.DENY, meets_a_block
    return ingress.denies_rest, ingress.denies_rest or meets_a_block


def plain_after(
    ranked: RankedLookups, remotes: Mapping[str, int], providers: Collection[str]
) -> list[str]:
    """Returns the other groups that fit within the lookups that are left, provider groups first."""
    fitting, left = [], limits.MAX_LOOKUPS_PER_PORT - ranked.lookups
    for group_id in sorted(remotes, key=lambda it: (it not in providers, it)):
        cost = limits.group_lookups(remotes[group_id])
        if cost <= left:
            left -= cost
            fitting.append(group_id)
    return sorted(fitting)
