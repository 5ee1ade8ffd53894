"""Everything that one cloud owns on the machine, found again from its name alone."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.machine.netns import NETNS_DIR, Namespace

# This is short because it holds Unix sockets, whose paths are limited to 107 bytes.
CLOUDS_DIR = Path("/var/lib/fastsg-sandbox")
CACHE_DIR = Path("/var/cache/fastsg-sandbox")
KEPT_LOGS_DIR = Path("/var/log/fastsg-sandbox")


@dataclass(frozen=True)
class Site:
    name: str

    def __post_init__(self) -> None:
        # Without dashes, no cloud's prefix is the start of another's.
        if not re.fullmatch("[a-z0-9]{1,16}", self.name):
            raise SandboxError(f"a cloud's name is 1 to 16 of a-z and 0-9, not {self.name!r}")

    @property
    def folder(self) -> Path:
        return CLOUDS_DIR / self.name

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    def namespace(self, name: str) -> Namespace:
        return Namespace(f"fastsg-{self.name}-{name}")

    def label(self, service: str) -> str:
        return f"{self.name}/{service}/"

    def environment(self, service: str) -> dict[str, str]:
        """Returns a clean environment, so that nothing points a service at the machine's own."""
        return {
            "PATH": f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}",
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder / "tmp"),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            # Neutron's setproctitle would otherwise overwrite the label.
            "SPT_NOENV": "1",
            processes.LABEL: self.label(service),
            **{name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ},
        }

    def create(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True)
        except FileExistsError:
            raise SandboxError(
                f"the cloud {self.name} exists: fastsg-sandbox down --name {self.name}"
            ) from None
        self.logs.mkdir()
        (self.folder / "tmp").mkdir()

    def keep_logs(self) -> Path:
        return shutil.copytree(self.logs, KEPT_LOGS_DIR / self.name, dirs_exist_ok=True)

    def destroy(self) -> None:
        processes.kill_labelled(f"{self.name}/")
        namespaces = NETNS_DIR.glob(self.namespace("*").name)
        deletions = "".join(f"netns delete {path.name}\n" for path in namespaces)
        if deletions:
            processes.run("ip", "-force", "-batch", "-", stdin=deletions)
        if self.folder.exists():
            shutil.rmtree(self.folder)


class Janitor:
    """A process that destroys the site if this one dies first, even by SIGKILL."""

    def __init__(self, site: Site) -> None:
        script = 'read -r dismissed || exec "$0" -m networking_fastsg.sandbox down --name "$1"'
        self._process = subprocess.Popen(
            ["sh", "-c", script, sys.executable, site.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._process.communicate(b"\n", timeout=30)
