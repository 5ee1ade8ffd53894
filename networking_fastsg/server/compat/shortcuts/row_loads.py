"""Has `relations` load ports, networks, subnets and segments where Neutron's port code reads them.

Neutron's own query finds the rows, so what a caller may see does not change.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from neutron.db.db_base_plugin_common import DbBasePluginCommon
from neutron.db.models_v2 import Network, Port
from neutron.objects.db import api as objects_db
from neutron.plugins.ml2 import db as ml2_db
from neutron_lib.db import api as db_api
from sqlalchemy import orm

from networking_fastsg.server.compat.shortcuts import Original, relations

_wanted: contextvars.ContextVar[type | None] = contextvars.ContextVar("fastsg_model", default=None)


def _load(context: Any, model: type, read: Callable[[], Any]) -> Any:
    with db_api.CONTEXT_READER.using(context) as session:
        token = _wanted.set(model)
        try:
            found = read()
        finally:
            _wanted.reset(token)
        rows = found.values() if isinstance(found, dict) else found
        rows = [found] if isinstance(found, model) else list(filter(None, rows or ()))
        relations.complete(session, model, rows)
    return found


def _leave_bare(query: orm.ORMExecuteState) -> None:
    model = _wanted.get()
    if not model or query.is_relationship_load or query.is_column_load or not query.is_select:
        return
    statement: Any = query.statement
    if [it["expr"] for it in statement.column_descriptions] == [model]:
        _wanted.set(None)
        query.statement = statement.options(*relations.bare(model))


def _by_plugin(
    model: type, original: Original, plugin: Any, context: Any, *args: Any, **kwargs: Any
) -> Any:
    return _load(context, model, lambda: original(plugin, context, *args, **kwargs))


def _by_ml2(original: Original, context: Any, *args: Any, **kwargs: Any) -> Any:
    return _load(context, Port, lambda: original(context, *args, **kwargs))


def _for_objects(original: Original, obj_cls: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    read = functools.partial(original, obj_cls, context, *args, **kwargs)
    return (
        _load(context, obj_cls.db_model, read) if obj_cls.db_model in relations.JOINED else read()
    )


def _describe_port(original: Original, plugin: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    """ML2 expires a port that it has changed, to have it loaded again here."""
    state: Any = sa.inspect(port) if isinstance(port, Port) else None
    if state and state.expired and state.persistent and state.session.in_transaction():
        query = state.session.query(Port).filter_by(id=state.identity[0])
        relations.complete(state.session, Port, query.options(*relations.bare(Port)).all())
    return original(plugin, port, *args, **kwargs)


REPLACED = [
    (DbBasePluginCommon, "_get_port", functools.partial(_by_plugin, Port)),
    (DbBasePluginCommon, "_get_network", functools.partial(_by_plugin, Network)),
    (DbBasePluginCommon, "_make_port_dict", _describe_port),
    (ml2_db, "get_port", _by_ml2),
    (ml2_db, "get_port_db_objects", _by_ml2),
    (objects_db, "get_object", _for_objects),
    (objects_db, "get_objects", _for_objects),
]
BEFORE_QUERY = [_leave_bare]
