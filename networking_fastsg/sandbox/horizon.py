"""Horizon with fastsg's plugin, on the machine's loopback."""

import importlib.util
import secrets
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from networking_fastsg.sandbox.auth.identity import KeystoneIdentity
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.errors import MissingRequirement, SandboxError
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.service import Service

_ADDRESS = "127.0.0.1"
# Each user has these roles, in a project of its own name.
USERS = {"admin": ("admin", "member", "reader"), "demo": ("member", "reader")}

_SETTINGS = """\
from openstack_dashboard.local import enabled as _enabled
from openstack_dashboard.settings import HORIZON_CONFIG

# This stands for copying the plugin's files there.
_enabled.__path__.append({enabled!r})
# The usual first page needs Nova.
HORIZON_CONFIG["user_home"] = lambda user: "/project/networks/"
ALLOWED_HOSTS = [{address!r}, "localhost"]
AVAILABLE_THEMES = [("default", "Default", "themes/default")]
# The sessions share this with the compiled style sheets, and must not be pushed out.
CACHES = {{
    "default": {{
        "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
        "OPTIONS": {{"MAX_ENTRIES": 100_000}},
    }}
}}
LOGGING = {{
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {{"stderr": {{"class": "logging.StreamHandler"}}}},
    "root": {{"handlers": ["stderr"], "level": "WARNING"}},
    # This has a line for each request to an API.
    "loggers": {{"urllib3.connectionpool": {{"level": "DEBUG"}}}},
}}
OPENSTACK_KEYSTONE_URL = {keystone!r}
SECRET_KEY = {secret!r}
STATIC_ROOT = {static!r}
"""


def require_installed() -> None:
    if not importlib.util.find_spec("openstack_dashboard"):
        raise MissingRequirement(
            "the sandbox is missing Horizon (pip install 'networking-fastsg[dashboard]')"
        )


class Horizon(Service):
    """It runs outside the cloud's namespaces, like a client, and ends with the cloud."""

    def __init__(self, cloud: Cloud) -> None:
        super().__init__(cloud.site, cloud.controller, "horizon")
        if not isinstance(cloud.identity, KeystoneIdentity):
            raise SandboxError("Horizon needs a cloud with Keystone")
        self._identity = cloud.identity
        self._folder = cloud.site.folder / "horizon"
        self.password = cloud.identity.keystone.password
        self.port = 0
        self.env["DJANGO_SETTINGS_MODULE"] = "openstack_dashboard.settings"
        self.env["PYTHONPATH"] = ":".join(
            filter(None, [str(self._folder), self.env.get("PYTHONPATH")])
        )
        cloud.added_services.append(self)

    @property
    def url(self) -> str:
        return f"http://{_ADDRESS}:{self.port}"

    def create(self) -> None:
        for name, roles in USERS.items():
            self._identity.accounts.add_user(name, name, roles)
        local = self._folder / "local"
        local.mkdir(parents=True)
        (local / "__init__.py").touch()
        settings = _SETTINGS.format(
            enabled=str(Path(__file__).parents[1] / "dashboard" / "enabled"),
            address=_ADDRESS,
            keystone=self._identity.keystone.url,
            secret=secrets.token_hex(32),
            static=str(self._folder / "static"),
        )
        (local / "local_settings.py").write_text(settings)
        collect = "-m", "django", "collectstatic", "--noinput", "--link"
        run(sys.executable, *collect, env=self.env, timeout=600)

    def launch(self) -> None:
        with socket.create_server((_ADDRESS, self.port)) as listener:
            self.port, self._listener = listener.getsockname()[1], listener.fileno()
            self._spawn(self._command(), pass_fds=[self._listener])

    def _placed(self, command: Sequence[object]) -> list[str]:
        return list(map(str, command))

    def _command(self) -> Sequence[object]:
        """One process, since the sessions are in its memory."""
        return [
            *(sys.executable, "-m", "gunicorn", "networking_fastsg.sandbox.wsgi:load_horizon()"),
            *(f"--bind=fd://{self._listener}", "--threads=8", "--timeout=600"),
        ]

    def _ready(self) -> bool:
        return "Horizon loaded" in self.log()
