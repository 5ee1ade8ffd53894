import json

import pytest
import webob
from neutron import policy
from neutron.api import extensions
from neutron.objects.securitygroup_default_rules import SecurityGroupDefaultRule
from neutron_lib import context
from neutron_lib.db import api as db_api
from oslo_config import cfg

from networking_fastsg.sandbox import ApiError
from networking_fastsg.server.publishing import notifier
from tests.fixtures import rest
from tests.server.in_process import base


@pytest.fixture
def new_policy_defaults():
    return True


@pytest.fixture
def server_settings():
    return {"service_plugins": ("fastsg", "revisions", "tag")}


@pytest.fixture
def server(new_policy_defaults, server_settings):
    with base.running(**server_settings) as server:
        cfg.CONF.set_override("enforce_new_defaults", new_policy_defaults, group="oslo_policy")
        policy.reset()
        policy.init(suppress_deprecation_warnings=True)
        # On a real server the migrations add these templates.
        for ethertype in ("IPv4", "IPv6"):
            SecurityGroupDefaultRule(
                context.get_admin_context(),
                used_in_default_sg=True,
                used_in_non_default_sg=True,
                direction="egress",
                ethertype=ethertype,
            ).create()
        yield server


@pytest.fixture
def database(server):
    return db_api.CONTEXT_WRITER.get_engine()


@pytest.fixture
def caller(server):
    """Makes callers of the in-process server."""
    manager = extensions.PluginAwareExtensionManager.get_instance()
    app = extensions.ExtensionMiddleware(server.api, ext_mgr=manager)

    class InProcess(rest.Caller):
        def request(self, method, path, body=None):
            request = webob.Request.blank(
                f"/{path.lstrip('/')}", method=method, content_type="application/json"
            )
            if body is not None:
                request.body = json.dumps(body).encode()
            request.environ["neutron.context"] = context.Context(
                "user", self.project, roles=list(self.roles)
            )
            response = request.get_response(app)
            if response.status_int >= 400:
                # A path without a route is refused in plain text.
                is_json = response.content_type == "application/json"
                message = response.json["NeutronError"]["message"] if is_json else response.text
                raise ApiError(f"{method} {path}", response.status_int, message)
            return response.json if response.body else None

    return InProcess(port=0, secret="")


@pytest.fixture
def admin(caller):
    return caller.as_project(rest.new_project(), caller.roles)


@pytest.fixture
def tenant(caller):
    return caller.as_project(rest.new_project())


@pytest.fixture
def sent(server, monkeypatch):
    """The outcome of each pass that has something to tell hosts."""
    outcomes = []
    monkeypatch.setattr(notifier, "send", lambda it: it.updates and outcomes.append(it))
    monkeypatch.setattr(notifier, "prompt", lambda hosts: None)
    return outcomes
