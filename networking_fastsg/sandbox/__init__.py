"""A private Neutron cloud in network namespaces, for the demo, the tests and the benchmark."""

from networking_fastsg.sandbox.api import Api, Resource
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.computes.compute import Compute
from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.errors import ApiError, SandboxError, WaitTimeout
from networking_fastsg.sandbox.spec import CloudSpec, ComputeSpec, Driver
from networking_fastsg.sandbox.stack import Datapath, Stack
from networking_fastsg.sandbox.waiting import wait_until

__all__ = [
    "VM",
    "Api",
    "ApiError",
    "Cloud",
    "CloudSpec",
    "Compute",
    "ComputeSpec",
    "Datapath",
    "Driver",
    "Resource",
    "SandboxError",
    "Stack",
    "WaitTimeout",
    "wait_until",
]
