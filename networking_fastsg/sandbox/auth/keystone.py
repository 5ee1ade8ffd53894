"""Keystone itself, with its default policy and a SQLite file of its own."""

import base64
import contextlib
import importlib.metadata
import secrets
import shutil
import socket
import sqlite3
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from networking_fastsg.sandbox import settings
from networking_fastsg.sandbox.errors import MissingRequirement
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.machine.site import CACHE_DIR, Site
from networking_fastsg.sandbox.spec import Settings

# No outgoing connection has this address, so the port that the machine gives out is also free
# in the controller's namespace.
ADDRESS = "127.0.0.2"
DOMAIN = "default"
# This is the name of the first user, and of its project.
FOUNDER = "keystone"
_TOKEN_SECONDS = 365 * 86_400


class Keystone(Service):
    """Has one URL, on the machine's loopback and on that of the controller's namespace."""

    def __init__(self, site: Site, namespace: Namespace) -> None:
        super().__init__(site, namespace, "keystone")
        self.port = 0
        # Every user has this password. It keeps the machine's other users out.
        self.password = secrets.token_hex(16)
        self._folder = site.folder / "keystone"
        self._data = self._folder / "keystone.db"
        self._config = self._folder / "keystone.conf"
        self.env["OS_KEYSTONE_CONFIG_FILES"] = str(self._config)

    @property
    def url(self) -> str:
        return f"http://{ADDRESS}:{self.port}/v3"

    def create(self) -> None:
        keys = self._folder / "keys"
        keys.mkdir(mode=0o700, parents=True)
        (keys / "0").write_bytes(base64.urlsafe_b64encode(secrets.token_bytes(32)))
        repository = {"key_repository": keys}
        own: Settings = {
            "DEFAULT": {"use_stderr": True},
            "database": {"connection": f"sqlite:///{self._data}", "sqlite_synchronous": False},
            "identity": {"password_hash_rounds": 4},
            "token": {"expiration": _TOKEN_SECONDS},
        }
        sections = ("fernet_tokens", "fernet_receipts", "credential")
        settings.write(self._config, own, dict.fromkeys(sections, repository))
        self._create_tables()
        self._manage(
            "bootstrap", f"--bootstrap-username={FOUNDER}", f"--bootstrap-project-name={FOUNDER}"
        )

    def _create_tables(self) -> None:
        try:
            cached = CACHE_DIR / f"keystone-{importlib.metadata.version('keystone')}.db"
        except importlib.metadata.PackageNotFoundError:
            raise MissingRequirement(
                "the sandbox is missing keystone (pip install 'networking-fastsg[keystone]')"
            ) from None
        if cached.exists():
            shutil.copy(cached, self._data)
            return
        self._manage("db_sync")
        CACHE_DIR.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIR) as scratch:
            Path(shutil.copy(self._data, scratch)).rename(cached)

    def _manage(self, *arguments: str) -> None:
        program = Path(sys.executable).with_name("keystone-manage")
        command = self.namespace.command(program, "--config-file", self._config, *arguments)
        run(*command, env=self.env | {"OS_BOOTSTRAP_PASSWORD": self.password}, timeout=600)

    def launch(self) -> None:
        with socket.create_server((ADDRESS, self.port)) as outside:
            self.port = outside.getsockname()[1]
            with self.namespace.entered(), socket.create_server((ADDRESS, self.port)) as inside:
                self._listeners = [outside.fileno(), inside.fileno()]
                self._spawn(self._command(), pass_fds=self._listeners)

    def _command(self) -> Sequence[object]:
        return [
            *(sys.executable, "-m", "gunicorn", "networking_fastsg.sandbox.wsgi:load_keystone()"),
            *(f"--bind=fd://{listener}" for listener in self._listeners),
            *("--timeout=600", "--graceful-timeout=5"),
        ]

    def _ready(self) -> bool:
        return "Keystone loaded" in self.log()

    def add_project(self, id: str) -> None:
        """Keystone's API would choose the id itself."""
        with contextlib.closing(sqlite3.connect(self._data, timeout=120)) as database, database:
            database.execute(
                "INSERT OR IGNORE INTO project"
                " (id, name, domain_id, parent_id, description, extra, enabled, is_domain)"
                " VALUES (:id, :id, :domain, :domain, '', '{}', 1, 0)",
                {"id": id, "domain": DOMAIN},
            )
