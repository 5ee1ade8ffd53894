"""A path that every state of the API denies, while the operator keeps changing how."""

import collections
import contextlib
import functools
import ipaddress
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator

from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.errors import ApiError, SandboxError
from networking_fastsg.sandbox.waiting import wait_until
from tools.soak.actor import Actor
from tools.soak.comparison import wait_right
from tools.soak.scene import Scene

# Only a list up to this size has its addresses changed, since Neutron reads all of it each time.
SHORT_LIST = 200
_PORTS = itertools.count(7002)
_FIRST_ADDRESS = ipaddress.IPv4Address("198.18.0.0")
_RETRY_INTERVAL = 0.5
_IN_FORCE = {"provider_scope": "ports", "provider_mode": "enforce"}
_OUT_OF_FORCE = (_IN_FORCE | {"provider_scope": "none"}, _IN_FORCE | {"provider_mode": "audit"})

Step = Callable[[], object]


class Denial(Actor):
    """The receiver's own group allows the path. One of two groups denies it by one of two lists.

    A step is repeated until it succeeds, and only then is the next one begun. So no fault leaves
    the API in a state that allows the path.
    """

    def __init__(
        self, scene: Scene, sender: VM, receiver: VM, size: int, rng: random.Random
    ) -> None:
        super().__init__(rng, 0, {})
        self._api = api = scene.cloud.api
        self.path = sender.to(receiver, "udp", next(_PORTS))
        opening = api.create_rule(scene.group, "udp", self.path.port)
        if not self.path.passes(timeout=60 * scene.slowdown):
            raise SandboxError(f"rule {opening['id']} does not open {self.path}")
        self._address = ipaddress.IPv4Network(sender.address())
        # Each list has `size` entries, and only the sender's address is on both.
        lists = [
            [str(self._address), *(f"{_FIRST_ADDRESS + 2 * n + odd}/32" for n in range(size - 1))]
            for odd in (0, 1)
        ]
        # The list and the group that are in use come first.
        self._lists = scene.cloud.bulk.address_groups(api.project, lists)
        deny = {"provider_class": "provider", "provider_action": "deny", "provider_priority": 10}
        self.groups = [
            api.create_group("denying", provider_ports=[receiver.id], **deny, **its)
            for its in (_IN_FORCE, _OUT_OF_FORCE[0])
        ]
        for group in self.groups:
            self._set_named(group["id"], self._lists[0]["id"], True)
        wait_right(scene.cloud, 120 * scene.slowdown)
        self._kinds = [self._move_to_other_list, self._hand_over]
        if size <= SHORT_LIST:
            self._kinds.append(self._widen_and_restore)
        self._steps: collections.deque[Step] = collections.deque()
        self._is_done = threading.Event()
        # This counts the steps that were made before the end of their round's fault.
        self.during_faults = self._made_before = 0

    @property
    def set_names(self) -> list[str]:
        return [SetKind.ADDRESSES.of(it["id"]) for it in self._lists]

    def begin_round(self) -> None:
        """Plans each kind of change once, in a random order."""
        self._is_done.clear()
        for plan in self._rng.sample(self._kinds, len(self._kinds)):
            self._steps += plan()
        self._made_before = self.changes.total()

    def wait_within_fault(self, deadline: float) -> None:
        self._is_done.wait(max(0, deadline - time.monotonic()))
        self.during_faults += self.changes.total() - self._made_before

    def end_round(self, timeout: float) -> None:
        """Makes the steps for which the fault left no time."""
        wait_until(self._make_steps, "the API to work", timeout, _RETRY_INTERVAL)

    def _run(self) -> None:
        while self._steps and not self._stopping.is_set():
            if not self._attempt(self._change_denial):
                self._stopping.wait(_RETRY_INTERVAL)
        self._is_done.set()

    def _make_steps(self) -> bool:
        while self._steps and self._attempt(self._change_denial):
            pass
        return not self._steps

    def _change_denial(self) -> None:
        self._steps[0]()
        self._steps.popleft()

    def _move_to_other_list(self) -> list[Step]:
        self._lists.reverse()
        new, old = (it["id"] for it in self._lists)
        return [
            functools.partial(self._set_named, group["id"], list_id, list_id == new)
            for list_id in (new, old)
            for group in self.groups
        ]

    def _widen_and_restore(self) -> list[Step]:
        exact, wider = str(self._address), str(self._address.supernet(new_prefix=24))
        changes = ((wider, True), (exact, False), (exact, True), (wider, False))
        return [functools.partial(self._set_listed, self._lists[0]["id"], *it) for it in changes]

    def _hand_over(self) -> list[Step]:
        """The new group starts from no scope or from audit mode, as the last round left it."""
        self.groups.reverse()
        settings = (_IN_FORCE, self._rng.choice(_OUT_OF_FORCE))
        return [
            functools.partial(self._api.update, "security_group", group["id"], **its)
            for group, its in zip(self.groups, settings, strict=True)
        ]

    def _set_named(self, group_id: str, list_id: str, named: bool) -> None:
        if named:
            with _unless_done(409, "already exists"):
                self._api.create_rule(
                    {"id": group_id}, "udp", self.path.port, remote_address_group_id=list_id
                )
            return
        for rule in self._api.find("security_group_rule", security_group_id=group_id):
            if rule["remote_address_group_id"] == list_id:
                self._api.delete("security_group_rule", rule["id"])

    def _set_listed(self, list_id: str, cidr: str, listed: bool) -> None:
        if not listed:
            with _unless_done(404, "not found in"):
                self._api.change_addresses("remove", {"id": list_id}, cidr)
            return
        try:
            self._api.change_addresses("add", {"id": list_id}, cidr)
        except ApiError as error:
            # A lagging node says so too, of one that was just removed. Only a write is proof.
            if "already exist" in str(error):
                self._set_listed(list_id, cidr, False)
            raise


@contextlib.contextmanager
def _unless_done(status: int, text: str) -> Iterator[None]:
    """An earlier try may have succeeded although its answer was lost."""
    try:
        yield
    except ApiError as error:
        if error.status != status or text not in str(error):
            raise
