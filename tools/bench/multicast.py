"""One multicast stream from the physical network to many ports of the host."""

import select
import time
from collections.abc import Sequence

from networking_fastsg.sandbox.computes.vm import VM
from tools.bench import usage
from tools.bench.neutron import NeutronStage
from tools.bench.packets import Knock, Line
from tools.bench.stage import Record, Turns

_SENDER = Knock("10.2.0.2", 5_004)
# This many frames are on their way at once. Many more would overflow the switch's receive queue.
_WINDOW = 8
# After this many seconds without an arrival, the missing copies count as lost.
_SILENCE = 2


def multicast(stage: NeutronStage, record: Record, receiver_count: int) -> Turns:
    group = stage.api.create_group()
    stage.api.create_rule(group, "udp", _SENDER.port)
    ports = stage.cloud.bulk.ports(stage.network, [group], receiver_count, stage.compute.host)
    receivers = stage.compute.plug_many(ports)
    stage.compute.namespace.ip(*(f"link set dev {vm.device('nic')} up" for vm in receivers))
    with stage.wire.lines(receivers[:1]) as [line]:
        stage.settle()
        _trial(stage, line, receivers)  # The first frames fill the switch's flow cache.
        yield
        for _ in range(stage.plan.trials):
            record(**_trial(stage, line, receivers))
            yield


def figures_of(sent: int, received: Sequence[int], seconds: float) -> dict[str, float]:
    """One receiver's extra copies do not make up for another's missing ones."""
    delivered = sum(min(count, sent) for count in received)
    return {
        "share": delivered / (sent * len(received)),
        "extra": sum(received) - delivered,
        "rate": min(sent, *received) / seconds,
    }


def _trial(stage: NeutronStage, line: Line, receivers: Sequence[VM]) -> dict[str, float]:
    devices = [vm.device("nic") for vm in receivers]

    def counts() -> list[int]:
        packets = usage.received_packets(stage.compute.namespace)
        return [packets[it] - before[it] for it in devices]

    before = usage.received_packets(stage.compute.namespace)
    sent, started = 0, time.monotonic()
    while time.monotonic() - started < stage.plan.datapath_seconds:
        _send_window(line)
        sent += _WINDOW
    received, ended = counts(), time.monotonic()
    while min(received) < sent and time.monotonic() - ended < _SILENCE:
        earlier, received = received, counts()
        # Only copies that are due count as progress, so that this ends.
        if any(old < min(new, sent) for old, new in zip(earlier, received, strict=True)):
            ended = time.monotonic()
    return figures_of(sent, received, ended - started)


def _send_window(line: Line) -> None:
    """Returns when one receiver has it, so the stream goes as fast as the switch can copy it."""
    awaited = {line.send_multicast(_SENDER) for _ in range(_WINDOW)}
    deadline = time.monotonic() + _SILENCE
    while awaited and (left := deadline - time.monotonic()) > 0:
        select.select([line], [], [], left)
        awaited.difference_update(line.arrivals())
