"""Name everything that the machine lacks, before anything is started."""

import importlib.util
import os
import shutil
from pathlib import Path

from networking_fastsg.sandbox.backends.broker import RABBITMQ_SERVER
from networking_fastsg.sandbox.errors import MissingRequirement
from networking_fastsg.sandbox.qemu import emulator
from networking_fastsg.sandbox.spec import CloudSpec, Driver
from networking_fastsg.sandbox.stack import Datapath

# Each program is listed with the Debian package that has it.
_ALWAYS = {
    "ip": "iproute2",
    "sysctl": "procps",
    "conntrack": "conntrack",
    "mariadbd": "mariadb-server",
    "mariadb-install-db": "mariadb-server",
    "ovs-vswitchd": "openvswitch-switch",
    RABBITMQ_SERVER: "rabbitmq-server",
}
_FOR_GALERA = {"haproxy": "haproxy", "rsync": "rsync"}
_FOR_DHCP = {"dnsmasq": "dnsmasq-base"}
_FOR_HYBRID = {"iptables": "iptables", "ipset": "ipset"}
_FOR_EMULATOR = {
    "busybox": "busybox-static",
    "depmod": "kmod",
    "qemu-system-x86_64": "qemu-system-x86",
    "socat": "socat",
}
_MODULES = ("neutron", "eventlet", "gunicorn", "pymysql")


def check_root() -> None:
    if os.geteuid() != 0:
        raise MissingRequirement("the sandbox needs root to make network namespaces: use sudo")


def check(spec: CloudSpec) -> None:
    check_root()
    programs = dict(_ALWAYS)
    if spec.stack.galera:
        programs |= _FOR_GALERA
    if spec.dhcp:
        programs |= _FOR_DHCP
    if any(compute.driver == Driver.IPTABLES_HYBRID for compute in spec.computes):
        programs |= _FOR_HYBRID
    if spec.stack.datapath == Datapath.KERNEL and emulator.is_needed():
        programs |= _FOR_EMULATOR

    missing = []
    if packages := {package for name, package in programs.items() if not shutil.which(name)}:
        missing.append(f"system packages (apt-get install {' '.join(sorted(packages))})")
    if modules := [name for name in _MODULES if not importlib.util.find_spec(name)]:
        missing.append(f"{', '.join(modules)} (pip install 'networking-fastsg[sandbox]')")
    if not Path("/dev/net/tun").exists():
        missing.append("/dev/net/tun (modprobe tun)")
    if missing:
        raise MissingRequirement(f"the sandbox is missing {' and '.join(missing)}")
