"""MariaDB, reachable only through a socket in the cloud's folder."""

import contextlib
import hashlib
import importlib.metadata
import importlib.resources
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.machine.site import CACHE_DIR, Site

Row = dict[str, Any]

# Nothing here has to survive a power cut.
_TUNING = (
    "--innodb-log-file-size=16M",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=0",
    "--innodb-file-per-table=0",
)


def _cache_path(subprojects: Sequence[str]) -> Path:
    """Returns where the data files are kept as they are after these migrations."""
    digest = hashlib.sha256(run("mariadbd", "--no-defaults", "--version").encode())
    digest.update(repr([importlib.metadata.version("neutron"), subprojects]).encode())
    if "networking-fastsg" in subprojects:
        ours = Path(str(importlib.resources.files("networking_fastsg.alembic_migrations")))
        for path in sorted(ours.rglob("*.py")):
            digest.update(path.read_bytes())
    return CACHE_DIR / digest.hexdigest()[:16]


class Database(Service):
    def __init__(self, site: Site, namespace: Namespace, name: str = "database") -> None:
        super().__init__(site, namespace, name)
        self.services: Sequence[Service] = [self]
        self.socket = site.folder / f"{name}.sock"
        self.data = site.folder / name
        self._migrating = False
        # There is no TLS on the socket, but PyMySQL would load the CA certificates for each new
        # connection. The heap keeps that memory, which would hide a leak of ours from the soak.
        options = f"unix_socket={self.socket}&charset=utf8&ssl_disabled=true"
        self.url = f"mysql+pymysql://root@localhost/neutron?{options}"

    def _command(self) -> Sequence[object]:
        return [
            *("mariadbd", "--no-defaults", "--user=root", f"--datadir={self.data}"),
            *(f"--socket={self.socket}", "--skip-networking", "--max-connections=1000", *_TUNING),
        ]

    def _ready(self) -> bool:
        return "ready for connections" in self.log()

    def create(self, fastsg: bool) -> None:
        """Make the data files. Migrating takes long, so each stage's result is cached."""
        self._migrating = True
        self._create(["neutron", "networking-fastsg"] if fastsg else ["neutron"])
        self._migrating = False

    def _create(self, subprojects: Sequence[str]) -> None:
        cached = _cache_path(subprojects)
        if cached.exists():
            shutil.copytree(cached, self.data, dirs_exist_ok=True)
            return
        if earlier := subprojects[:-1]:
            self._create(earlier)
        else:
            run(
                *("mariadb-install-db", "--no-defaults", "--user=root", "--skip-test-db"),
                *(f"--datadir={self.data}", "--auth-root-authentication-method=normal", *_TUNING),
                env=self.env,
            )
        self.start()
        self._client("mariadb", "-e", "CREATE DATABASE IF NOT EXISTS neutron CHARACTER SET utf8")
        self.manage("--subproject", subprojects[-1], "upgrade", "heads")
        self.stop()
        CACHE_DIR.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIR) as scratch:
            copy = shutil.copytree(self.data, Path(scratch, "data"))
            with contextlib.suppress(OSError):  # Another cloud got there first.
                copy.rename(cached)

    def manage(self, *arguments: str) -> str:
        """Run neutron-db-manage."""
        config = self.site.folder / "db-manage.conf"
        config.write_text(f"[database]\nconnection = {self.url}\n")
        program = Path(sys.executable).with_name("neutron-db-manage")
        return run(program, "--config-file", config, *arguments, env=self.env, timeout=600)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Any]:
        """Yields a PyMySQL cursor that returns dicts, and commits unless the block raises."""
        # This is imported late, so that the requirements check can name a missing extra.
        import pymysql.cursors

        with (
            pymysql.connect(
                unix_socket=str(self.socket),
                user="root",
                database="neutron",
                cursorclass=pymysql.cursors.DictCursor,
                read_timeout=300,
                ssl_disabled=True,
            ) as connection,
            connection.cursor() as cursor,
        ):
            yield cursor
            connection.commit()

    def sql(self, statement: str, *parameters: object) -> list[Row]:
        """Run one statement with %s placeholders; a list stands for `(a, b, ...)`."""
        with self.transaction() as cursor:
            cursor.execute(statement, parameters or None)
            return list(cursor.fetchall())

    def backup(self) -> str:
        return self._client("mariadb-dump", "--single-transaction", "--hex-blob", "neutron")

    def restore(self, backup: str) -> None:
        self._client("mariadb", "neutron", stdin=backup)

    def _client(self, program: str, *arguments: str, stdin: str = "") -> str:
        login = ("--no-defaults", f"--socket={self.socket}", "--user=root")
        return run(program, *login, *arguments, stdin=stdin, env=self.env)
