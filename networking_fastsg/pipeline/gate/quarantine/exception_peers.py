"""Notes the MACs from which a quarantine's exceptions let packets in.

That is how the switch knows the way back, also through a gateway that is no port of Neutron's.
"""

import enum
from collections.abc import Mapping

from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import tables
from networking_fastsg.pipeline.flows.registers import GROUP_XXREG, NETWORK_REG, PORT_REG, SPARE_REG
from networking_fastsg.pipeline.openflow import Bits

# A note lasts this many seconds after the peer's last packet. Routers advertise more often.
_LIFETIME = 3_600
_KEY = of.XXREG[GROUP_XXREG]
_LOOK_UP = of.resubmit(tables.LEARNED_PEERS)


class _By(enum.IntEnum):
    IPV4 = 4
    IPV6 = 6
    MAC = 1
    # There is one such note for a port.
    LATEST = 2


def _key(by: _By, field: of.Field | None = None) -> bytes:
    actions = of.load(SPARE_REG, by) + of.set_field(_KEY, 0)
    return actions + (Bits.all_of(field).copy_to(Bits(_KEY, 0, 8 * field.size)) if field else b"")


# These actions give a frame the destination MAC of the latest sender, if there has been one.
TO_LATEST = _key(_By.LATEST) + _LOOK_UP
# These load the spare register with `note`'s `mark`, if the frame's source MAC has been noted.
MARK_IF_KNOWN = _key(_By.MAC, of.NX_ETH_SRC) + _LOOK_UP


def to_peer(version: int, address: of.Field) -> bytes:
    """Gives a frame the destination MAC that has been noted for an address, if one has."""
    return _key(_By(version), address) + _LOOK_UP


def note(version: int, cookie: int, mark: int) -> bytes:
    """The notes go with the last flow that has this cookie, but not if this runs on a copy."""

    def learn(loads: Mapping[of.Field, bytes | of.Field]) -> bytes:
        match = {it: it for it in (PORT_REG, NETWORK_REG, SPARE_REG, _KEY)}
        return of.learn(tables.LEARNED_PEERS, cookie, match, loads, _LIFETIME)

    way_back = learn({of.NX_ETH_DST: of.NX_ETH_SRC})
    by_address = _key(_By(version), of.NX_IP_SRC[version]) + way_back
    by_mac = _key(_By.MAC, of.NX_ETH_SRC) + learn({SPARE_REG: mark.to_bytes(4)})
    return by_address + _key(_By.LATEST) + way_back + by_mac
