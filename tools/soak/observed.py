"""What a switch holds, read without the agent."""

import json
import socket
import struct
from typing import NamedTuple

from os_ken.ofproto import ofproto_v1_3 as ofp

from networking_fastsg.agent.switch import openflow_messages
from networking_fastsg.sandbox.computes.switch import Switch
from networking_fastsg.sandbox.errors import SandboxError

DEAD_VLAN = 4095
_HEADER = struct.Struct("!BBHI")


class Attachment(NamedTuple):
    port_id: str
    ofport: int
    vlan: int


def attachments(switch: Switch) -> list[Attachment]:
    """Returns the VIFs on the switch. One that is on no network, or has no tag, has VLAN 4095."""
    listing = switch.vsctl(
        "--format=json",
        *("--", "--columns=name,ofport,external_ids", "list", "Interface"),
        *("--", "--columns=name,tag", "list", "Port"),
    )
    interfaces, ports = (json.loads(line)["data"] for line in listing.splitlines())
    tags = {name: tag if isinstance(tag, int) else DEAD_VLAN for name, tag in ports}
    return [
        Attachment(port_id, ofport, tags[name])
        for name, ofport, (_, ids) in interfaces
        if (port_id := dict(ids).get("iface-id"))
    ]


def dump(switch: Switch) -> list[tuple[int, bytes, bytes]]:
    """Returns the cookie, key and instructions of every flow on br-int."""
    flows: list[tuple[int, bytes, bytes]] = []
    with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as stream:
        sock.settimeout(600)  # An overloaded switch finishes its bundle first.
        sock.connect(str(switch.folder / "br-int.mgmt"))
        hello = _HEADER.pack(ofp.OFP_VERSION, ofp.OFPT_HELLO, _HEADER.size, 0)
        sock.sendall(
            hello + openflow_messages.dump_request(1, ofp.OFPTT_ALL) + openflow_messages.barrier(2)
        )
        while header := stream.read(_HEADER.size):
            _, kind, length, _ = _HEADER.unpack(header)
            message = header + stream.read(length - _HEADER.size)
            if kind == ofp.OFPT_MULTIPART_REPLY:
                flows += openflow_messages.dumped_flows(message)
            elif kind == ofp.OFPT_BARRIER_REPLY:
                return flows
    raise SandboxError(f"the switch of {switch.host} hung up during a dump")
