"""Who says what a token means."""

import secrets
from collections.abc import Sequence

from networking_fastsg.sandbox.api import Issuer
from networking_fastsg.sandbox.auth.accounts import Accounts
from networking_fastsg.sandbox.auth.keystone import DOMAIN, FOUNDER, Keystone
from networking_fastsg.sandbox.backends.database import Database
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.spec import Settings
from networking_fastsg.sandbox.stack import Stack


class Identity:
    """The stand-in for Keystone, which `wsgi.py` plays."""

    # These filters of the API's paste pipeline make a request's context.
    filters = "keystonecontext"

    def __init__(self) -> None:
        self.secret: str | Issuer = secrets.token_hex(8)
        self.services: Sequence[Service] = ()

    def launch(self) -> None:
        """The cloud calls this once the database is ready."""

    def wait_ready(self) -> None:
        """The cloud calls this before Neutron's API starts."""

    def api_environment(self) -> dict[str, str]:
        return {"FASTSG_SANDBOX_SECRET": str(self.secret)}

    def server_settings(self) -> Settings:
        return {}

    def publish_api(self, url: str) -> None:
        """The cloud calls this once Neutron's API is ready."""


class KeystoneIdentity(Identity):
    filters = "authtoken keystonecontext"

    def __init__(self, keystone: Keystone) -> None:
        self.keystone = keystone
        self.secret = self.accounts = Accounts(keystone)
        self.services = (keystone,)

    def launch(self) -> None:
        self.keystone.create()
        self.keystone.launch()

    def wait_ready(self) -> None:
        self.keystone.wait_ready()
        self.accounts.publish("identity", self.keystone.url)

    def api_environment(self) -> dict[str, str]:
        return {"FASTSG_SANDBOX_KEYSTONE": "1"}

    def server_settings(self) -> Settings:
        return {
            "keystone_authtoken": {
                "www_authenticate_uri": self.keystone.url,
                "auth_url": self.keystone.url,
                "auth_type": "v3password",
                "username": FOUNDER,
                "password": self.keystone.password,
                "project_name": FOUNDER,
                "user_domain_id": DOMAIN,
                "project_domain_id": DOMAIN,
                "interface": "public",
                "service_token_roles_required": True,
            }
        }

    def publish_api(self, url: str) -> None:
        self.accounts.publish("network", url)


def make_identity(stack: Stack, database: Database) -> Identity:
    if stack.keystone:
        return KeystoneIdentity(Keystone(database.site, database.namespace))
    return Identity()
