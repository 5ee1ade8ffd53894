"""Sends atomic bundles and asks for dumps on the agent's own OpenFlow connection."""

import contextlib
import dataclasses
import itertools
import queue
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from os_ken.controller import handler
from os_ken.ofproto import ofproto_parser, ofproto_v1_3_parser
from os_ken.ofproto import ofproto_v1_3 as ofp

from networking_fastsg.agent.switch import openflow_messages
from networking_fastsg.pipeline.flow_state.desired import Changes
from networking_fastsg.pipeline.flows import group_lookup

_TIMEOUT = 30.0
_LIVENESS_CHECK = 0.2
# os-ken gives each buffer a few seconds to leave.
_MESSAGES_PER_SEND = 1_000

_mailboxes: dict[tuple[Any, int], queue.SimpleQueue[tuple[int, bytes]]] = {}
_serial = itertools.count()
_sample_takers: list[Callable[[bytes], None]] = []


class SwitchError(Exception):
    """The switch may hold anything now: dump it before relying on it again."""


class Rejected(SwitchError):
    pass


@dataclasses.dataclass
class Dump:
    ours: dict[bytes, bytes] = dataclasses.field(default_factory=dict)
    # These are the cookies of all other flows, by key.
    foreign: dict[bytes, int] = dataclasses.field(default_factory=dict)

    def add(self, replies: Iterable[bytes]) -> None:
        for reply in replies:
            for cookie, key, instructions in openflow_messages.dumped_flows(reply):
                if cookie == group_lookup.COOKIE:
                    self.ours[key] = instructions
                else:
                    self.foreign[key] = cookie


class Connection:
    """One connection to the switch. A bundle never spans two: OVS could commit its tail alone."""

    def __init__(self, datapath: Any) -> None:
        self._datapath = datapath
        ofproto_parser.register_msg_parser(ofp.OFP_VERSION)(_divert_our_replies)

    @property
    def alive(self) -> bool:
        return bool(self._datapath.is_active and self._datapath.state != handler.DEAD_DISPATCHER)

    def commit(self, changes: Changes, strays: Mapping[bytes, int] | None = None) -> None:
        """Writes all the changes or none.

        `strays` are foreign flows to delete, with their cookies.
        """
        if not changes and not strays:
            return
        with self._exchange() as (xid, ask):
            messages = [openflow_messages.bundle_control(xid, ofp.ONF_BCT_OPEN_REQUEST)]
            messages += [
                openflow_messages.bundled_delete(xid, c, key) for key, c in (strays or {}).items()
            ]
            messages += [
                openflow_messages.bundled_delete(xid, group_lookup.COOKIE, key)
                if instructions is None
                else openflow_messages.bundled_add(xid, group_lookup.COOKIE, key, instructions)
                for key, instructions in changes.items()
            ]
            try:
                # OVS would commit a bundle of which it has refused some messages.
                ask(messages)
            except Rejected:
                with contextlib.suppress(Rejected):
                    ask([openflow_messages.bundle_control(xid, ofp.ONF_BCT_DISCARD_REQUEST)])
                raise
            ask([openflow_messages.bundle_control(xid, ofp.ONF_BCT_COMMIT_REQUEST)])

    def dump(self, tables: Iterable[int]) -> Dump:
        found = Dump()
        for table in sorted(tables):
            found.add(self.dump_replies(table, b""))
        return found

    def dump_replies(self, table: int, match: bytes) -> list[bytes]:
        with self._exchange() as (xid, ask):
            return ask([openflow_messages.dump_request(xid, table, match)])

    def send(self, messages: Iterable[bytes]) -> None:
        """Returns once the switch has taken these messages, which have no reply."""
        with self._exchange() as (xid, ask):
            if numbered := [openflow_messages.with_xid(xid, it) for it in messages]:
                ask(numbered)

    def meter_rates(self) -> dict[int, int]:
        with self._exchange() as (xid, ask):
            replies = ask([openflow_messages.meters_request(xid)])
        return {meter: rate for it in replies for meter, rate in openflow_messages.meter_rates(it)}

    def packet_counts(self, table: int, match: bytes = b"") -> dict[bytes, int]:
        replies = self.dump_replies(table, match)
        return {key: count for it in replies for key, count in openflow_messages.packet_counts(it)}

    def count(self, table: int, match: bytes) -> int:
        with self._exchange() as (xid, ask):
            return openflow_messages.counted_flows(
                ask([openflow_messages.count_request(xid, table, match)])[0]
            )

    @contextlib.contextmanager
    def _exchange(self) -> Iterator[tuple[int, Callable[[list[bytes]], list[bytes]]]]:
        # Ours are half the number space away from os-ken's own xids, which it hands out without a
        # lock.
        xid = (self._datapath.xid + (1 << 31) + next(_serial) % (1 << 24)) & ofp.MAX_XID
        mailbox = _mailboxes[self._datapath, xid] = queue.SimpleQueue()

        def ask(messages: list[bytes]) -> list[bytes]:
            self._send([*messages, openflow_messages.barrier(xid)])
            return self._replies(mailbox)

        try:
            yield xid, ask
        finally:
            del _mailboxes[self._datapath, xid]

    def _send(self, messages: list[bytes]) -> None:
        for start in range(0, len(messages), _MESSAGES_PER_SEND):
            if not self._datapath.send(b"".join(messages[start : start + _MESSAGES_PER_SEND])):
                raise SwitchError("the connection to the switch is closed")

    def _replies(self, mailbox: queue.SimpleQueue[tuple[int, bytes]]) -> list[bytes]:
        replies = list(self._until_barrier(mailbox))
        if errors := [reply for kind, reply in replies if kind == ofp.OFPT_ERROR]:
            raise Rejected(f"the switch answered {openflow_messages.describe_error(errors[0])}")
        return [reply for _, reply in replies]

    def _until_barrier(
        self, mailbox: queue.SimpleQueue[tuple[int, bytes]]
    ) -> Iterable[tuple[int, bytes]]:
        deadline = time.monotonic() + _TIMEOUT
        while self.alive and time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):
                kind, reply = mailbox.get(timeout=_LIVENESS_CHECK)
                if kind == ofp.OFPT_BARRIER_REPLY:
                    return
                yield kind, reply
        raise SwitchError("the switch did not answer" if self.alive else "the switch went away")


def send_samples_to(take: Callable[[bytes], None]) -> None:
    """`take` gets each packet that our flows send. It runs on the receiving thread."""
    _sample_takers[:] = [take]


def _divert_our_replies(
    datapath: Any, version: int, kind: int, length: int, xid: int, data: bytes
) -> Any:
    """os-ken would only log our errors, and would parse a dump on the agent's receiving thread."""
    if (
        kind == ofp.OFPT_PACKET_IN
        and openflow_messages.packet_in_cookie(data) == group_lookup.COOKIE
    ):
        for take in _sample_takers:
            take(bytes(data))
        return None
    mailbox = _mailboxes.get((datapath, xid))
    if mailbox is None:
        return ofproto_v1_3_parser.msg_parser(datapath, version, kind, length, xid, data)
    mailbox.put((kind, bytes(data)))
    return None
