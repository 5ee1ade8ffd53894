"""The states of a port, and every transition between them.

A port is closed until its groups are in the switch, and is then admitted: reported to Neutron as
up. There are three exceptions. A port that was running before the agent started keeps the flows
that it has. A new port with a provider group is admitted without its tenant groups, so that they
cannot hold up a boot. A running port that swaps groups keeps the old ones for a moment, so that
traffic which both allow goes on; what they would gain waits meanwhile.

A port that is not running yet passes nothing until its ranked groups are whole. On one that is,
each of their rules starts when it is in the switch.
"""

import enum


class State(enum.Enum):
    # The port's flows are an earlier run's, and it has not changed since.
    INHERITED = enum.auto()
    # The port's flows are an earlier run's, but it has changed, so they stay only for a bounded
    # time.
    OUTDATED = enum.auto()
    # The stock driver's flows filter the port.
    STOCK = enum.auto()
    # The port was wired again while running, and uses an earlier run's flows for some groups.
    RESUMED = enum.auto()
    # The port is new, and waits a while for all its groups.
    BOOTING = enum.auto()
    # The port is new, and by now waits only for its provider groups.
    AWAITING_PROVIDERS = enum.auto()
    # The port is migrating in or was wired before, so its traffic may need any of its groups.
    WAITING = enum.auto()
    # The port is admitted, and some of its groups are still to come.
    PARTIAL = enum.auto()
    # The port is admitted, and keeps the groups that it has left until their replacements are here.
    HANDOVER = enum.auto()
    UP = enum.auto()


class Event(enum.Enum):
    # WHOLE says that all the port's groups are in the switch, and INCOMPLETE that some are not.
    WHOLE = enum.auto()
    INCOMPLETE = enum.auto()
    # The port has a provider group, and no group that is still to come can be one.
    PROVIDERS_IN = enum.auto()
    # The port's addresses or groups have changed.
    CHANGED = enum.auto()
    # One change took groups away and added some that are not here yet.
    SWAPPED = enum.auto()
    # The port is on another VLAN, or the stock driver's flows are gone.
    OLD_FLOWS_USELESS = enum.auto()
    # New flows would allow all that the port's old ones should.
    REPLACEABLE = enum.auto()
    # A change for another project waits until the port has let go of its old groups.
    OTHERS_WAIT = enum.auto()
    TIMEOUT = enum.auto()


UNTOUCHED = {State.INHERITED, State.OUTDATED, State.STOCK}
ADMITTED = {State.PARTIAL, State.HANDOVER, State.UP}
RUNNING = {*UNTOUCHED, State.RESUMED, *ADMITTED}

_TRANSITIONS = {
    **{(state, Event.WHOLE): State.UP for state in State},
    **{(state, Event.OLD_FLOWS_USELESS): State.WAITING for state in UNTOUCHED},
    (State.INHERITED, Event.REPLACEABLE): State.RESUMED,
    (State.OUTDATED, Event.REPLACEABLE): State.RESUMED,
    (State.INHERITED, Event.CHANGED): State.OUTDATED,
    (State.STOCK, Event.CHANGED): State.OUTDATED,
    (State.OUTDATED, Event.TIMEOUT): State.RESUMED,
    (State.OUTDATED, Event.OTHERS_WAIT): State.RESUMED,
    (State.BOOTING, Event.TIMEOUT): State.AWAITING_PROVIDERS,
    (State.AWAITING_PROVIDERS, Event.PROVIDERS_IN): State.PARTIAL,
    (State.UP, Event.INCOMPLETE): State.PARTIAL,
    (State.UP, Event.SWAPPED): State.HANDOVER,
    (State.PARTIAL, Event.SWAPPED): State.HANDOVER,
    (State.HANDOVER, Event.TIMEOUT): State.PARTIAL,
    (State.HANDOVER, Event.OTHERS_WAIT): State.PARTIAL,
}


def after(state: State, event: Event) -> State:
    """An event that is not in the table changes nothing."""
    return _TRANSITIONS.get((state, event), state)
