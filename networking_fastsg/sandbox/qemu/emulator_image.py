"""What the emulator boots: Debian's kernel, and a few of this machine's programs in memory."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from networking_fastsg.sandbox.errors import MissingRequirement, SandboxError
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.site import CACHE_DIR

_PACKAGE = "linux-image-cloud-amd64"
_MODULES = ("virtio_pci", "virtio_net", "virtio_console", "vport-vxlan", "nf_conntrack_netlink")
_PROGRAMS = ("busybox", "conntrack", "ip", "ovs-vswitchd", "socat")


def kernel() -> Path:
    """Returns a folder with `vmlinuz` and `modules`. The package is unpacked, not installed."""
    cached = CACHE_DIR / _PACKAGE
    if not cached.exists():
        CACHE_DIR.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIR) as scratch:
            picked = _pick(_unpack(Path(scratch)), Path(scratch, "picked"))
            with contextlib.suppress(OSError):  # Another cloud was first.
                picked.rename(cached)
    return cached


def _unpack(scratch: Path) -> Path:
    try:
        needs = run("env", "LC_ALL=C", "apt-cache", "depends", _PACKAGE)
        if not (image := re.search(r"Depends: (linux-image-\S+)", needs)):
            raise SandboxError(f"apt knows no kernel behind {_PACKAGE}")
        run("env", "-C", scratch, "apt-get", "download", image[1], timeout=900)
    except SandboxError as error:
        raise MissingRequirement(
            "this machine has no openvswitch module, and Debian's kernel could not be downloaded "
            f"(try apt-get update): {error}"
        ) from None
    run("dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch / "package")
    return scratch / "package"


def _pick(package: Path, picked: Path) -> Path:
    """The modules are numbered in the order in which they must be loaded."""
    (picked / "modules").mkdir(parents=True)
    [image] = package.glob("boot/vmlinuz-*")
    shutil.copy(image, picked / "vmlinuz")
    version = image.name.removeprefix("vmlinuz-")
    [modules] = package.glob(f"**/lib/modules/{version}")
    base = modules.parents[2]
    run("depmod", "--basedir", base, version)
    plan = run("modprobe", "-C", "/dev/null", "-d", base, "-S", version, "-aD", *_MODULES)
    for number, path in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", plan))):
        shutil.copy(path, picked / "modules" / f"{number:02}-{Path(path).name}")
    return picked


def write_initramfs(path: Path, init: str) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        root = Path(scratch)
        shutil.copytree(kernel() / "modules", root / "modules")
        (root / "bin").mkdir()
        for name in _PROGRAMS:
            shutil.copy(shutil.which(name) or name, root / "bin" / name)
        # ldd fails on a static program, which needs nothing.
        needed = run("sh", "-c", 'ldd "$@" || true', "sh", *(root / "bin").iterdir())
        for library in set(re.findall(r"\s(/\S+) \(0x", needed)):
            copy = root / Path(library).relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
        (root / "init").write_text(init)
        (root / "init").chmod(0o755)
        run("sh", "-c", 'cd "$0" && find . | busybox cpio -o -H newc >"$1"', root, path)
