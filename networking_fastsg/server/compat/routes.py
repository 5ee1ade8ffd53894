"""Serves a document that can only be read.

Neutron takes every extension's route for a collection's: it sends ``new`` and ``edit`` there,
expects an id wherever there is a suffix or ``If-Match``, and hands what its own mapper does not
match to Pecan. Each of those would end in a 500.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pecan
import webob.dec
import webob.exc
from neutron.api import extensions
from neutron.api.v2 import resource
from neutron.pecan_wsgi.controllers.utils import PecanResourceExtension
from neutron_lib.api import faults


class ReadOnlyRoute:
    """`read` takes the request, and the parent's id by name if there is a parent."""

    def __init__(
        self, path: str, read: Callable[..., Mapping[str, Any]], parent: str | None = None
    ) -> None:
        self._path, self._read, self._parent = path, read, parent

    def for_mapper(self) -> Any:
        answering = resource.Resource(self, faults.FAULT_MAP)

        def route(request: Any) -> Any:
            matched = request.environ["wsgiorg.routing_args"][1]
            if matched["action"] not in ("index", "create"):
                raise webob.exc.HTTPNotFound()
            if matched.get("format") not in (None, "json"):
                raise webob.exc.HTTPNotFound()
            if request.method != "GET":
                raise webob.exc.HTTPMethodNotAllowed()
            request.headers.pop("If-Match", None)
            request.body = b""
            return answering

        parent = self._parent and {
            "member_name": self._parent,
            "collection_name": f"{self._parent}s".replace("_", "-"),
        }
        return extensions.ResourceExtension(self._path, webob.dec.wsgify(route), parent)

    def for_pecan(self) -> Any:
        key = f"{self._parent}/{self._path}" if self._parent else self._path
        return PecanResourceExtension(key, _Refusal(), None)

    def index(self, request: Any, **ids: str) -> Mapping[str, Any]:
        return self._read(request, **ids)


class _Refusal:
    resource = collection = None

    @pecan.expose()
    def _route(self, remainder: list[str], request: Any) -> None:
        pecan.abort(404 if remainder else 405)
