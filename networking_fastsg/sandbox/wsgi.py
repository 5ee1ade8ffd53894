"""Neutron's API, Keystone and Horizon as a web server loads them, and a stand-in for Keystone."""

import hmac
import os
import sys
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment


def load() -> WSGIApplication:
    del sys.argv[1:]  # Neutron would parse the web server's arguments.
    from neutron.wsgi import api

    neutron: WSGIApplication = api.application
    if "FASTSG_SANDBOX_KEYSTONE" not in os.environ:
        neutron = _behind_stand_in(neutron)
    print("API worker loaded", flush=True)
    return neutron


def load_keystone() -> WSGIApplication:
    del sys.argv[1:]
    from keystone.wsgi import api

    keystone: WSGIApplication = api.application
    print("Keystone loaded", flush=True)
    return keystone


def load_horizon() -> WSGIApplication:
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.core.wsgi import get_wsgi_application

    horizon: WSGIApplication = StaticFilesHandler(get_wsgi_application())
    print("Horizon loaded", flush=True)
    return horizon


def _behind_stand_in(neutron: WSGIApplication) -> WSGIApplication:
    """A token is `secret:project:role,role`.

    It becomes the headers that Keystone's middleware would set, so Neutron's real policy checks
    apply. The secret keeps the machine's other users out.
    """
    expected = os.environ["FASTSG_SANDBOX_SECRET"].encode()

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        secret, _, identity = environ.get("HTTP_X_AUTH_TOKEN", "").partition(":")
        if hmac.compare_digest(secret.encode(), expected):
            project, _, roles = identity.partition(":")
            environ.update(HTTP_X_USER_ID=project, HTTP_X_PROJECT_ID=project, HTTP_X_ROLES=roles)
        elif environ["PATH_INFO"] != "/":  # Clients discover versions without a token.
            start_response("401 Unauthorized", [("Content-Type", "text/plain")])
            return [b"unknown token\n"]
        return neutron(environ, start_response)

    return application
