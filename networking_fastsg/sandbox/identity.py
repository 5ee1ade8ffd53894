"""Who says what a token means."""

import secrets
from collections.abc import Sequence

from networking_fastsg.sandbox.api import Api
from networking_fastsg.sandbox.database import Database
from networking_fastsg.sandbox.service import Service
from networking_fastsg.sandbox.spec import Settings
from networking_fastsg.sandbox.stack import Stack


class Identity:
    """The stand-in for Keystone, which `wsgi.py` plays."""

    # The filters of the API's paste pipeline that make a request's context.
    filters = "keystonecontext"

    def __init__(self) -> None:
        self.secret = secrets.token_hex(8)
        self.services: Sequence[Service] = ()

    def launch(self) -> None:
        """Called once the database is ready."""

    def wait_ready(self) -> None:
        """Called before Neutron's API starts."""

    def api_environment(self) -> dict[str, str]:
        return {"FASTSG_SANDBOX_SECRET": self.secret}

    def server_settings(self) -> Settings:
        return {}

    def admin(self, port: int) -> Api:
        """Neutron's API on that port. The cloud calls it first when the API is ready."""
        return Api(port, self.secret)


def make_identity(stack: Stack, database: Database) -> Identity:
    return Identity()
