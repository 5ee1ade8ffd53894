"""Loads a row with all that its model loads eagerly, and asks only the tables that have some of it.

A port has over 20 such relationships, and most are empty. The row is read without them, one query
says which are not empty, and those are read. It all follows from the mappers, also an add-on's.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from neutron.db.models.segment import NetworkSegment
from neutron.db.models_v2 import Network, Port, Subnet
from sqlalchemy import orm

Relationship = orm.RelationshipProperty[Any]
# From a model, through relationships that are joined and lead to one row, to the one that is meant.
Way = tuple[Relationship, ...]

# What nearly every row has comes with the row.
JOINED: dict[type, set[str]] = {
    Port: {"standard_attr", "port_bindings", "port_security", "security_groups"},
    Network: {"standard_attr", "port_security", "rbac_entries"},
    Subnet: {"standard_attr", "network_standard_attr", "rbac_entries"},
    NetworkSegment: {"standard_attr"},
}

_EAGER = ("joined", "selectin", "subquery")
_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_ROWS_PER_QUERY = 500


@dataclasses.dataclass(frozen=True)
class _Plan:
    options: tuple[orm.Load, ...]
    # What the options leave out, each with a query for pairs of a row's id and a related row.
    left_out: dict[Way, sa.Executable]
    # Gives each row's id, and a number with a bit for each of those that is not empty.
    census: sa.Executable


def bare(model: type) -> tuple[orm.Load, ...]:
    """Options for a query. Its rows must then go to `complete`, in the same transaction."""
    return _plan(model).options


def complete(session: orm.Session, model: type, rows: Sequence[Any]) -> None:
    """Like an eager load, it keeps a value that the session has loaded or changed."""
    plan = _plan(model)
    for start in range(0, len(rows), _ROWS_PER_QUERY):
        some = {row.id: row for row in rows[start : start + _ROWS_PER_QUERY]}
        census = session.connection().execute(plan.census, {"ids": list(some)}).all()
        for bit, (way, query) in enumerate(plan.left_out.items()):
            owners = [id for id, bits in census if int(bits) >> bit & 1]
            related = _read(session, query, owners, way[-1].mapper.class_) if owners else {}
            for id, row in some.items():
                _fill(row, way, related.get(id, []))


def _read(
    session: orm.Session, query: sa.Executable, owners: list[str], model: type
) -> dict[str, list[Any]]:
    related = collections.defaultdict(list)
    pairs = session.execute(query, {"ids": owners}).unique().all()
    for id, row in pairs:
        related[id].append(row)
    if model in JOINED:
        complete(session, model, [row for _, row in pairs])
    return related


def _fill(row: Any, way: Way, related: list[Any]) -> None:
    *steps, last = way
    for step in steps:
        row = row and getattr(row, step.key)
    if row is not None and last.key not in vars(row):
        value = related if last.uselist else next(iter(related), None)
        orm.attributes.set_committed_value(row, last.key, value)


def _plan(model: type) -> _Plan:
    # A model gains relationships for as long as modules are imported.
    return _plan_for(model, len(sa.inspect(model).relationships))


@functools.cache
def _plan_for(model: Any, _relationships: int) -> _Plan:
    joined = [it for it in _eager(model) if it.key in JOINED[model]]
    ways: list[Way] = [(it,) for it in _eager(model) if it not in joined]
    ways += [(it, then) for it in joined if not it.uselist for then in _eager(it.mapper.class_)]
    options = [orm.Load(model).joinedload(it.class_attribute) for it in joined]
    for *steps, last in ways:
        start = functools.reduce(orm.Load.defaultload, _attributes(steps), orm.Load(model))
        options.append(start.lazyload(last.class_attribute))
    for option in options:
        # When the session later refreshes the row by itself, it loads what the model says.
        option.propagate_to_loaders = False
    bits = [
        sa.case((_is_there(way), sa.literal_column(str(1 << bit))), else_=sa.literal_column("0"))
        for bit, way in enumerate(ways)
    ]
    return _Plan(
        tuple(options),
        {way: _pairs(model, way) for way in ways},
        sa.select(model.id, sum(bits[1:], bits[0])).where(model.id.in_(_IDS)),
    )


def _eager(model: Any) -> list[Relationship]:
    return [it for it in sa.inspect(model).relationships if it.lazy in _EAGER]


def _attributes(way: Iterable[Relationship]) -> Iterator[Any]:
    return (it.class_attribute for it in way)


def _is_there(way: Way) -> Any:
    first, *rest = way
    exists = first.class_attribute.any if first.uselist else first.class_attribute.has
    return exists(_is_there(tuple(rest))) if rest else exists()


def _pairs(model: Any, way: Way) -> sa.Executable:
    last = way[-1]
    related = last.mapper.class_
    query = sa.select(model.id, related).select_from(model).where(model.id.in_(_IDS))
    query = functools.reduce(sa.Select.join, _attributes(way), query).order_by(*last.order_by or ())
    return query.options(*bare(related)) if related in JOINED else query
