"""Network namespaces."""

import array
import contextlib
import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from networking_fastsg.sandbox.machine.processes import run

NETNS_DIR = Path("/run/netns")

_CLONE_NEWNET = 0x40000000
_SIOCETHTOOL = 0x8946
_ETHTOOL_STXCSUM = 0x17
_libc = ctypes.CDLL(None, use_errno=True)


def _setns(namespace: BinaryIO) -> None:
    if _libc.setns(namespace.fileno(), _CLONE_NEWNET):
        errno = ctypes.get_errno()
        raise OSError(errno, os.strerror(errno))


@dataclass(frozen=True)
class Namespace:
    name: str

    def create(self) -> None:
        run("ip", "netns", "add", self.name)
        self.ip("link set lo up")

    def delete(self) -> None:
        run("ip", "netns", "delete", self.name)

    def command(self, *argv: object) -> list[str]:
        """Returns the command line that runs `argv` in here."""
        return ["ip", "netns", "exec", self.name, *map(str, argv)]

    def run(self, *argv: object) -> str:
        return run(*self.command(*argv))

    def ip(self, *commands: str) -> str:
        """Run any number of `ip` commands in one process."""
        return run("ip", "-n", self.name, "-batch", "-", stdin="\n".join(commands) + "\n")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Move the calling thread in here. Sockets that it opens stay here afterwards."""
        with (
            open("/proc/thread-self/ns/net", "rb") as home,
            open(NETNS_DIR / self.name, "rb") as here,
        ):
            try:
                _setns(here)
                yield
            finally:
                _setns(home)

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        with self.entered():
            return socket.socket(family, kind, protocol)

    def sysctl(self, values: Mapping[str, object]) -> None:
        """Set values by their path under /proc/sys/net."""
        with self.entered():
            for path, value in values.items():
                Path("/proc/sys/net", path).write_text(str(value))

    def fill_checksums(self, *devices: str) -> None:
        """Turn tx offload off: the userspace datapath would forward unfinished checksums."""
        with self.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            for device in devices:
                request = array.array("I", [_ETHTOOL_STXCSUM, 0])
                ifreq = struct.pack("16sP16x", device.encode(), request.buffer_info()[0])
                fcntl.ioctl(handle, _SIOCETHTOOL, ifreq)
