"""The machines of a cluster: a namespace each, on the management network."""

import contextlib
from collections.abc import Iterator

from networking_fastsg.sandbox.machine.fabric import CONTROLLER_ADDRESS, MANAGEMENT
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.site import Site


class Machine:
    def __init__(self, site: Site, controller: Namespace, name: str, number: int) -> None:
        self.name = name
        self.namespace = site.namespace(name)
        self.address = f"{CONTROLLER_ADDRESS.rpartition('.')[0]}.{number}"
        self._controller = controller

    def create(self) -> None:
        self.namespace.create()
        self._controller.ip(
            f"link add name {self.name} type veth peer name eth0 netns {self.namespace.name}",
            f"link set dev {self.name} master {MANAGEMENT} up",
        )
        self.namespace.ip(f"address add {self.address}/24 dev eth0", "link set dev eth0 up")

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        """Cuts the node off. Its link stays up, so the loss is silent."""
        self._controller.ip(f"link set dev {self.name} nomaster")
        try:
            yield
        finally:
            self._controller.ip(f"link set dev {self.name} master {MANAGEMENT}")
