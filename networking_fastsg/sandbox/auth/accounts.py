"""Keystone's projects, users, roles and catalog, each made when it is first needed."""

import functools
import http.client
import json
import secrets
import threading
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import urlencode

from networking_fastsg.sandbox.auth.keystone import ADDRESS, DOMAIN, FOUNDER, Keystone
from networking_fastsg.sandbox.errors import ApiError


class Accounts:
    def __init__(self, keystone: Keystone) -> None:
        self._keystone = keystone
        self._tokens: dict[tuple[str, frozenset[str]], str] = {}
        self._published: set[str] = set()
        # This is held only to make something, so that nobody who has a token waits for Keystone.
        self._making = threading.Lock()

    @property
    def url(self) -> str:
        return self._keystone.url

    def token(self, project: str, roles: Sequence[str]) -> str:
        """Returns the token of a user who has these roles in the project with this id."""
        key = project, frozenset(roles)
        if key not in self._tokens:
            with self._making:
                if key not in self._tokens:
                    self._tokens[key] = self._log_in_new_user(*key)
        return self._tokens[key]

    def publish(self, service_type: str, url: str) -> None:
        """Put a service in the catalog, unless it is there."""
        if service_type not in self._published:
            with self._making:
                if service_type not in self._published:
                    service = self._create("service", type=service_type, name=service_type)
                    where = {"interface": "public", "region": "RegionOne"}
                    self._create("endpoint", service_id=service, url=url, **where)
                    self._published.add(service_type)

    def _log_in_new_user(self, project: str, roles: frozenset[str]) -> str:
        name = f"user-{secrets.token_hex(6)}"
        self.add_user(name, project, roles)
        return self._log_in(name, project)

    def add_user(self, name: str, project: str, roles: Collection[str]) -> None:
        self._keystone.add_project(project)
        # The default project lets a client log in by the token alone.
        user = self._create(
            "user", name=name, password=self._keystone.password, default_project_id=project
        )
        for role in roles:
            self._administer("PUT", f"projects/{project}/users/{user}/roles/{self._role(role)}")

    def create_project(self, name: str) -> str:
        """Returns the id, which Keystone chooses."""
        return self._create("project", name=name)

    def _role(self, name: str) -> str:
        found = self._administer("GET", f"roles?{urlencode({'name': name})}")["roles"]
        return str(found[0]["id"]) if found else self._create("role", name=name)

    def _create(self, kind: str, **fields: object) -> str:
        return str(self._administer("POST", f"{kind}s", {kind: fields})[kind]["id"])

    def _administer(self, method: str, path: str, body: object = None) -> Any:
        return self._request(method, path, body, {"X-Auth-Token": self._founder_token})[0]

    @functools.cached_property
    def _founder_token(self) -> str:
        return self._log_in(FOUNDER, FOUNDER)

    def _log_in(self, user_name: str, project_name: str) -> str:
        domain = {"domain": {"id": DOMAIN}}
        user = {"name": user_name, "password": self._keystone.password, **domain}
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": project_name, **domain}},
        }
        return self._request("POST", "auth/tokens", {"auth": auth}, {})[1]["X-Subject-Token"]

    def _request(
        self, method: str, path: str, body: object, headers: dict[str, str]
    ) -> tuple[Any, http.client.HTTPMessage]:
        headers = headers | {"Content-Type": "application/json"}
        payload = None if body is None else json.dumps(body).encode()
        connection = http.client.HTTPConnection(ADDRESS, self._keystone.port, timeout=300)
        try:
            connection.request(method, f"/v3/{path}", payload, headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 400:
            raise ApiError(f"Keystone's {method} {path}", response.status, text)
        return json.loads(text) if text else None, response.headers
