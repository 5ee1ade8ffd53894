"""Quicker ways to Neutron's own answers, for requests about groups and their ports.

Each module is one shortcut, with an option of its name. It takes the place of a few of Neutron's
methods, and hands whatever is unusual back to them. `known` says for which Neutron that is right.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, cast

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_config import cfg
from oslo_log import log as logging
from sqlalchemy import orm

from networking_fastsg.server.compat import wrap
from networking_fastsg.server.compat.shortcuts import known

LOG = logging.getLogger(__name__)

# This is the method of Neutron's that a shortcut stands in for.
Original = Callable[..., Any]

# Neutron's classes outlive a plugin, so each is changed only once.
_installed: set[str] = set()


def register() -> None:
    for name in known.NEUTRON_CODE:
        if unsupported_reason := known.unsupported_reason(name):
            LOG.warning(
                "Neutron's own code runs in place of shortcut_%s: %s.", name, unsupported_reason
            )
            continue
        shortcut = importlib.import_module(f"{__name__}.{name}")
        if name not in _installed:
            _installed.add(name)
            for owner, method, quicker in shortcut.REPLACED:
                _replace(name, owner, method, quicker)
        for model, unread in getattr(shortcut, "LEFT_UNREAD", {}).items():
            db_api.sqla_listen(orm.Session, "do_orm_execute", _leaving(name, model, unread))
        for listener in getattr(shortcut, "BEFORE_QUERY", []):
            db_api.sqla_listen(orm.Session, "do_orm_execute", listener)
        for model, hook in getattr(shortcut, "QUERY_HOOKS", {}).items():
            model_query.register_hook(model, f"fastsg_{name}", hook, filter_hook=None)


def is_on(name: str) -> bool:
    return bool(cfg.CONF.fastsg[f"shortcut_{name}"])


def _replace(name: str, owner: object, method: str, quicker: Callable[..., Any]) -> None:
    """`quicker` gets Neutron's method before its arguments."""

    def either(original: Original, /, *args: Any, **kwargs: Any) -> Any:
        return quicker(original, *args, **kwargs) if is_on(name) else original(*args, **kwargs)

    wrap(owner, method, either)


def _leaving(name: str, model: type, unread: list[Any]) -> Callable[[orm.ORMExecuteState], None]:
    """An object that is reached from another does not bring these relationships with it.

    They are still loaded if anyone looks at them.
    """
    mapper: orm.Mapper[Any] = sa.inspect(model)

    def leave(query: orm.ORMExecuteState) -> None:
        is_reached = query.is_relationship_load and query.lazy_loaded_from is not None
        if is_reached and query.bind_mapper is mapper and is_on(name):
            # SQLAlchemy heeds an option only if it spells out the way to the object.
            start, *way = cast(Any, query.loader_strategy_path).path
            steps = [relationship.class_attribute for relationship in way[::2]]
            option = functools.reduce(orm.Load.defaultload, steps, orm.Load(start))
            query.statement = query.statement.options(*map(option.lazyload, unread))

    return leave
