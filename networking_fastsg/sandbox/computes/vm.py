"""A VM: the far end of a port's veth, in a namespace of its own."""

from collections.abc import Sequence

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.computes.echo import Echo
from networking_fastsg.sandbox.computes.probes import Path, Protocol
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine.netns import Namespace

_SYSCTL = {
    "ipv4/ping_group_range": "0 0",
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    "ipv6/conf/default/accept_dad": 0,
    # A request sent before the path was there must not hold the first packet up for a second.
    "ipv4/neigh/eth0/retrans_time_ms": 100,
    "ipv6/neigh/eth0/retrans_time_ms": 100,
}


class VM:
    """The namespace is made on first use, so a port that only has to be there costs little."""

    def __init__(
        self, port: Resource, host: Namespace, guest: Namespace, cidrs: Sequence[str], hybrid: bool
    ) -> None:
        self.port = port
        self.id: str = port["id"]
        self.mac: str = port["mac_address"]
        self.addresses: list[str] = [fixed["ip_address"] for fixed in port["fixed_ips"]]
        self.hybrid = hybrid
        # The port was handed to the switch at this `time.monotonic`.
        self.plugged_at = 0.0
        self._host = host
        self._guest = guest
        self._cidrs = cidrs
        self._booted = False
        self._echo: Echo | None = None

    def __repr__(self) -> str:
        return f"<VM {self.id} {' '.join(self.addresses)}>"

    def device(self, prefix: str) -> str:
        """Returns one of the port's devices on the host, named as Nova names them."""
        return f"{prefix}{self.id[:11]}"

    @property
    def interface(self) -> str:
        """Returns the device that is on br-int."""
        return self.device("qvo" if self.hybrid else "tap")

    def wiring(self) -> list[str]:
        """Returns the `ip` commands that make the devices on the host."""
        tap, nic, qbr, qvb, qvo = map(self.device, ("tap", "nic", "qbr", "qvb", "qvo"))
        commands = [f"link add name {tap} up type veth peer name {nic} address {self.mac}"]
        if self.hybrid:
            commands += [
                f"link add name {qbr} up type bridge mcast_snooping 0",
                f"link add name {qvo} up type veth peer name {qvb}",
                f"link set dev {qvb} master {qbr} up",
                f"link set dev {tap} master {qbr}",
            ]
        return commands

    def unwiring(self) -> list[str]:
        prefixes = ("tap", "qvo", "qbr") if self.hybrid else ("tap",)
        return [f"link delete dev {self.device(prefix)}" for prefix in prefixes]

    def boot(self) -> None:
        if self._booted:
            return
        self._guest.create()
        self._booted = True
        self._host.ip(f"link set dev {self.device('nic')} netns {self._guest.name} name eth0")
        self._guest.sysctl({**_SYSCTL, "ipv6/conf/eth0/accept_dad": 0})
        self._guest.fill_checksums("eth0")
        self._guest.ip(
            "link set dev eth0 mtu 1450 up",
            *(f"address add {cidr} dev eth0" for cidr in self._cidrs),
            # Every address is on the link, so a probe may use any source without a router.
            "route add 0.0.0.0/0 dev eth0",
            "route add ::/0 dev eth0",
        )

    def silence(self) -> None:
        """Close every listener."""
        if self._echo:
            self._echo.close()
            self._echo = None

    def destroy(self) -> None:
        self.silence()
        if self._booted:
            self._guest.delete()

    @property
    def namespace(self) -> Namespace:
        self.boot()
        return self._guest

    def address(self, version: int = 4) -> str:
        for address in self.addresses:
            if (":" in address) == (version == 6):
                return address
        raise SandboxError(f"{self} has no IPv{version} address")

    def listen(self, *ports: int) -> None:
        """Echo TCP and UDP on these ports."""
        self._echo = self._echo or Echo(self.namespace)
        for port in ports:
            self._echo.listen(port)

    def to(
        self,
        peer: "VM",
        protocol: Protocol = "icmp",
        port: int = 0,
        *,
        version: int = 4,
        address: str = "",
        source: str = "",
        source_port: int = 0,
    ) -> Path:
        """Returns the path to `peer`, which is made to listen, so silence can only mean a drop."""
        peer.boot()
        if protocol != "icmp":
            peer.listen(port)
        address = address or peer.address(6 if ":" in source else version)
        return Path(self.namespace, address, protocol, port, source, source_port)
