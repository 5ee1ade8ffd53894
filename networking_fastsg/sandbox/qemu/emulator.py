"""Debian's kernel under QEMU, for a compute whose own kernel has no Open vSwitch.

Only ovs-vswitchd and its datapath are inside. Each device that the switch needs has a twin of the
same name there, and the two carry each other's frames. So VMs, probes and agents stay outside.
"""

import itertools
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.machine.site import Site
from networking_fastsg.sandbox.qemu import emulator_client, emulator_image
from networking_fastsg.sandbox.qemu.emulator_client import INSIDE, OUTSIDE, RELAYS, SHELL_PORT

STAND_IN = (sys.executable, "-I", "-S", emulator_client.__file__)
_LINK = "emulator"
_READY = "The emulator is ready"
# A starved emulator fails the kernel's checks on its clocks.
_BOOT = (
    "console=ttyS0 quiet panic=-1 mitigations=off norandmaps cryptomgr.notests "
    "no_timer_check nowatchdog tsc=reliable clocksource=tsc"
)
_INIT = """\
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev {folder}
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
for module in /modules/*; do
    insmod $module || true  # Some are for processors with more features.
done
sysctl -qw net.ipv6.conf.all.disable_ipv6=1 net.netfilter.nf_conntrack_max=262144
/bin/ip -batch - <<END
link set lo up
link set eth0 mtu 9000 up
address add {inside}/30 dev eth0
link set eth1 up
address add 198.18.3.15/24 dev eth1
route add {agent}/32 via 198.18.3.2
END
until [ -e /dev/vport*p1 ]; do sleep 0.1; done
ln -s /dev/vport*p1 /dev/switch-log
serve() {{ socat -lf/dev/null TCP-LISTEN:$1,so-bindtodevice=eth0,fork,nodelay,backlog=64 $2 & }}
{servers}
until [ $(netstat -ltn | grep -c LISTEN) = {count} ]; do sleep 0.1; done
# Open vSwitch 3.1 counts no processor, and so handles no packet, in a machine's first 10 s.
until [ $(cut -d. -f1 /proc/uptime) -ge 10 ]; do sleep 0.5; done
echo {ready}
wait
"""


def is_needed() -> bool:
    """True unless this machine's kernel has the module loaded or can load it."""
    if Path("/sys/module/openvswitch").exists():
        return False
    try:
        run("sh", "-c", "modprobe --dry-run openvswitch")
    except SandboxError:
        return True
    return False


def _twin_link(name: str, number: int, remote: str) -> str:
    # The UDP port differs from that of the switch's own tunnels. There is no outer checksum, since
    # it would vouch for the inner ones.
    vxlan = f"id {number} remote {remote} dstport 8472 srcport 8472 8473 nolearning noudpcsum"
    return f"link add name {name} mtu 1500 up type vxlan {vxlan}"


class Emulator(Service):
    def __init__(self, site: Site, namespace: Namespace, host: str, agent_address: str) -> None:
        super().__init__(site, namespace, f"{host}-emulator")
        self._folder = site.folder / host
        self._switch_log = site.logs / f"{host}-vswitchd.log"
        self._agent_address = agent_address
        self._numbers = itertools.count(1)
        self._twins: dict[str, int] = {}
        # This folder goes first on the PATH of the compute's agents.
        self.programs = self._folder / "bin"

    def create(self) -> None:
        servers = {SHELL_PORT: "EXEC:/bin/sh,nofork"}
        servers |= {port: f"UNIX:{self._folder / name}" for name, port in RELAYS.items()}
        init = _INIT.format(
            folder=self._folder,
            inside=INSIDE,
            agent=self._agent_address,
            servers="\n".join(f"serve {port} {target}" for port, target in servers.items()),
            count=len(servers),
            ready=_READY,
        )
        emulator_image.write_initramfs(self._folder / "initramfs", init)
        self.namespace.ip(
            f"tuntap add name {_LINK} mode tap",
            f"link set dev {_LINK} mtu 9000 txqueuelen 10000 up",
            f"address add {OUTSIDE}/30 dev {_LINK}",
        )
        self.programs.mkdir()
        # A real host has one table of connections. Here iptables_hybrid's are in the outer one.
        (self.programs / "conntrack").write_text(
            f'#!/bin/sh\n{shutil.which("conntrack")} "$@" >/dev/null 2>&1\n'
            f'exec {shlex.join(STAND_IN)} conntrack "$@"\n'
        )
        # Other settings are of the namespaces that agents make, which are outside.
        (self.programs / "sysctl").write_text(
            f'#!/bin/sh\ncase "$*" in *nf_conntrack_count*) exec {shlex.join(STAND_IN)} sysctl "$@"'
            f'; esac\nexec {shutil.which("sysctl")} "$@"\n'
        )
        for program in self.programs.iterdir():
            program.chmod(0o755)

    def _command(self) -> Sequence[object]:
        nic = "virtio-net-pci,romfile=,csum=off,guest_csum=off,netdev"
        return [
            "qemu-system-x86_64",
            *("-accel", "tcg,tb-size=128", "-cpu", "qemu64,+rdrand", "-m", "2G"),
            *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *("-kernel", emulator_image.kernel() / "vmlinuz", "-append", _BOOT),
            *("-initrd", self._folder / "initramfs"),
            *("-netdev", f"tap,id=link,ifname={_LINK},script=no,downscript=no"),
            *("-device", f"{nic}=link"),
            # OpenFlow goes by QEMU's own sockets, and so over the compute's loopback as ever.
            *("-netdev", "user,id=openflow,net=198.18.3.0/24,ipv6=off"),
            *("-device", f"{nic}=openflow"),
            *("-chardev", f"file,id=log,path={self._switch_log},append=on"),
            *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=log"),
        ]

    def _ready(self) -> bool:
        return _READY in self.log()

    def run(self, *argv: object) -> str:
        return self._execute(emulator_client.command(*argv))

    def ip(self, *commands: str) -> str:
        return self._execute("\n".join(["/bin/ip -batch - <<'END'", *commands, "END"]))

    def _execute(self, script: str) -> str:
        try:
            with self.namespace.entered():
                status, output = emulator_client.execute(script, timeout=300)
        except OSError as error:
            raise SandboxError(f"{self.name} does not answer: {error}\n{self.tail()}") from None
        if status:
            raise SandboxError(f"{script[:200]} failed in {self.name}:\n{output[-4000:]}")
        return output

    def add_twins(self, devices: Sequence[str]) -> None:
        twins = {device: next(self._numbers) for device in devices}
        self._twins |= twins
        self.ip(*(_twin_link(device, number, OUTSIDE) for device, number in twins.items()))
        self.namespace.ip(*(_twin_link(f"twin{n}", n, INSIDE) for n in twins.values()))
        redirects = "".join(
            f"qdisc add dev {one} ingress\n"
            f"filter add dev {one} ingress u32 match u32 0 0 "
            f"action mirred egress redirect dev {other}\n"
            for device, number in twins.items()
            for one, other in itertools.permutations((device, f"twin{number}"))
        )
        run("tc", "-n", self.namespace.name, "-batch", "-", stdin=redirects)

    def remove_twins(self, devices: Sequence[str]) -> None:
        self.ip(*(f"link delete dev {device}" for device in devices))
        self.namespace.ip(*(f"link delete dev twin{self._twins.pop(name)}" for name in devices))
