"""The wires between hosts: three Linux bridges in the controller's namespace, and no way out."""

from networking_fastsg.sandbox.machine.netns import Namespace

# The bridges are for the broker, for VXLAN, and for VLAN and flat networks. A compute's end has the
# same name.
MANAGEMENT = "mgmt"
UNDERLAY = "underlay"
PHYSNET = "physnet"
_NETWORKS = (MANAGEMENT, UNDERLAY, PHYSNET)

CONTROLLER_ADDRESS = "198.18.0.254"
_NO_IPV6 = {"ipv6/conf/default/disable_ipv6": 1}


def management_address(number: int) -> str:
    return f"198.18.0.{number}"


def tunnel_address(number: int) -> str:
    return f"198.18.1.{number}"


def tunnel_mac(number: int) -> str:
    return f"02:00:00:00:01:{number:02x}"


class Fabric:
    def __init__(self, controller: Namespace) -> None:
        self._controller = controller

    def create(self) -> None:
        self._controller.create()
        self._controller.sysctl(_NO_IPV6)
        self._controller.ip(
            *(f"link add name {name} up type bridge mcast_snooping 0" for name in _NETWORKS),
            f"address add {CONTROLLER_ADDRESS}/24 dev {MANAGEMENT}",
        )

    def add_host(self, host: Namespace, number: int) -> None:
        host.create()
        host.sysctl(_NO_IPV6)
        for name in _NETWORKS:
            self._controller.ip(
                f"link add name {name}{number} type veth peer name {name} netns {host.name}",
                f"link set dev {name}{number} master {name} up",
            )
            self._controller.fill_checksums(f"{name}{number}")
        host.fill_checksums(*_NETWORKS)
        host.ip(
            f"address add {management_address(number)}/24 dev {MANAGEMENT}",
            # The kernel sees these packets too, and must leave the answers to the switch.
            f"link set dev {UNDERLAY} arp off",
            f"link set dev {PHYSNET} arp off",
            *(f"link set dev {name} up" for name in _NETWORKS),
        )

    def set_managed(self, number: int, connected: bool) -> None:
        """Join or cut a host's path to the broker. Its link stays up, so the loss is silent."""
        master = f"master {MANAGEMENT}" if connected else "nomaster"
        self._controller.ip(f"link set dev {MANAGEMENT}{number} {master}")
