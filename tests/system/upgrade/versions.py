"""The released code and the checkout's, each of which a service can be told to run."""

import configparser
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import networking_fastsg
from networking_fastsg.sandbox import Api, Compute
from networking_fastsg.sandbox.computes.ctl import socket_of
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.service import Service

# Versions 0.2 and 0.1. A shallow clone lacks them: `git fetch --unshallow`.
RELEASE = "ab2e307f027c245620c162821e94becaa49d11b1"
FIRST_RELEASE = "31f7f68f719833c3458177e778f42db158bcc721"
CHECKOUT = Path(networking_fastsg.__file__).parents[1]

_IMPORT_LOG = "FASTSG_IMPORT_LOG"


class Version:
    """A source tree, put on Python's path with its own entry points."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.root = root
        self._scratch = scratch
        setup = configparser.ConfigParser()
        setup.read(root / "setup.cfg")
        self.number = setup["metadata"]["version"]
        metadata = scratch / f"networking_fastsg-{self.number}.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: networking-fastsg\nVersion: {self.number}\n")
        groups = setup["options.entry_points"].items()
        (metadata / "entry_points.txt").write_text("".join(f"[{g}]{v}\n" for g, v in groups))
        shutil.copy(Path(__file__).with_name("witness.py"), scratch / "sitecustomize.py")

    @classmethod
    def of_commit(cls, commit: str, scratch: Path) -> "Version":
        root, archive = scratch / "release", scratch / "release.tar"
        root.mkdir()
        # The tests run as root, and git distrusts a repository that is somebody else's.
        git = ("git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT)
        run(*git, "archive", f"--output={archive}", commit)
        run("tar", "-xf", archive, "-C", root)
        return cls(root, scratch)

    def _environment(self, name: str) -> dict[str, str]:
        log = self._scratch / f"{name}.imports"
        log.write_text("")
        return {"PYTHONPATH": f"{self._scratch}:{self.root}", _IMPORT_LOG: str(log)}

    def give_to(self, service: Service) -> None:
        """For its next start."""
        service.env |= self._environment(service.name)

    def is_run_by(self, service: Service) -> bool:
        """Whether it has imported this code since it was last given any, and no other of ours."""
        return self._wrote(Path(service.env[_IMPORT_LOG]))

    def _wrote(self, log: Path) -> bool:
        files = log.read_text().splitlines()
        package = self.root / "networking_fastsg"
        return bool(files) and all(Path(file).is_relative_to(package) for file in files)

    def python(self, *arguments: object) -> Any:
        """Runs Python with this code, and reads the JSON that it prints."""
        env = os.environ | self._environment("python")
        # -P keeps the working directory, which may be the checkout, off the path.
        output = run(sys.executable, "-P", *arguments, env=env, timeout=300)
        assert self._wrote(Path(env[_IMPORT_LOG]))
        return json.loads(output)

    def openstack(self, caller: Api, words: str) -> None:
        """Runs the client with this code's plugin."""
        env = caller.client_environment() | self._environment("openstack")
        run(
            sys.executable,
            "-P",
            "-m",
            "openstackclient.shell",
            *words.split(),
            env=env,
            timeout=300,
        )
        assert self._wrote(Path(env[_IMPORT_LOG]))

    def ctl(self, compute: Compute, command: str) -> Any:
        socket = socket_of(compute)
        return self.python("-m", "networking_fastsg.ctl", "--socket", socket, "--json", command)

    def migration_heads(self) -> set[str]:
        heads = self.root.glob("alembic_migrations/versions/*_HEAD")
        return {head.read_text().strip() for head in heads}
