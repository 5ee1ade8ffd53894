"""What a cloud is made of."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from networking_fastsg.sandbox.stack import Stack

# These options, by section, override the sandbox's own: {"fastsg": {"tenant_wait": 0}}.
Settings = Mapping[str, Mapping[str, object]]


class Driver(enum.StrEnum):
    """A value of `[securitygroup] firewall_driver`."""

    FASTSG = "fastsg"
    OPENVSWITCH = "openvswitch"
    IPTABLES_HYBRID = "iptables_hybrid"


@dataclass(frozen=True)
class ComputeSpec:
    driver: Driver = Driver.FASTSG
    settings: Settings = field(default_factory=dict)


@dataclass(frozen=True)
class CloudSpec:
    computes: Sequence[ComputeSpec] = (ComputeSpec(), ComputeSpec())
    # True if the server has our tables, mechanism driver and service plugin.
    fastsg: bool = True
    api_workers: int = 1
    rpc_workers: int = 1
    # True if the API runs under uWSGI, as in deployments.
    uwsgi: bool = False
    # True if the DHCP agent starts with the cloud, on the first compute. It can also be started
    # later.
    dhcp: bool = False
    # True if Neutron's own logging of security groups is on. Its lines go to the agents' logs.
    logging: bool = False
    settings: Settings = field(default_factory=dict)
    stack: Stack = field(default_factory=Stack.chosen)

    @classmethod
    def stock(cls, computes: int = 2, driver: Driver = Driver.OPENVSWITCH) -> "CloudSpec":
        """Describes a cloud of Neutron as it ships."""
        return cls(computes=[ComputeSpec(driver)] * computes, fastsg=False)
