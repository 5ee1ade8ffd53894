"""A row that the shortcut loads has all that Neutron's has, whichever tables hold a part of it."""

import datetime
import itertools
import random

import pytest
import sqlalchemy as sa
from neutron.db.extra_dhcp_opt.models import ExtraDhcpOpt
from neutron.db.models.segment import NetworkSegment
from neutron.db.models_v2 import Network, Port, Subnet
from neutron.objects import network, ports, subnet
from neutron.objects.db import api as objects_db
from neutron_lib import context
from neutron_lib.db import api as db_api
from neutron_lib.plugins import directory
from oslo_config import cfg

from networking_fastsg.server.compat.shortcuts import relations
from tests.server.in_process.base import statements

OBJECTS = {
    Port: ports.Port,
    Network: network.Network,
    Subnet: subnet.Subnet,
    NetworkSegment: network.NetworkSegment,
}


class Filler:
    """Writes a row, and by lot rows for its eager relationships. Their values mean nothing."""

    def __init__(self, db, seed):
        self._db, self._random, self._numbers = db, random.Random(seed), itertools.count(1)
        self.filled = set()

    def row(self, model, chance, given=None, depth=2):
        mapper = sa.inspect(model)
        values = self._insert(mapper.local_table, given or {})
        for it in mapper.relationships:
            is_needed = it.key == "standard_attr"
            is_drawn = depth and self._random.random() < chance
            if it.lazy != "select" and it.lazy != "dynamic" and (is_needed or is_drawn):
                self.filled.add(it)
                for _ in range(2 if it.uselist else 1):
                    self._relate(it, values, chance, max(0, depth - 1))
        return values

    def _relate(self, relationship, own, chance, depth):
        pairs = relationship.local_remote_pairs
        link = {far.name: own[near.name] for near, far in pairs if near.table is own["table"]}
        if relationship.secondary is None:
            self.row(relationship.mapper.class_, chance, link, depth)
        else:
            other = self.row(relationship.mapper.class_, chance, None, depth)
            link |= {
                far.name: other[near.name] for near, far in pairs if near.table is other["table"]
            }
            self._insert(relationship.secondary, link)

    def _insert(self, table, given):
        values = {column.name: self._value(column.type) for column in table.c} | given
        self._db.execute(table.insert().prefix_with("OR IGNORE"), values)
        return values | {"table": table}

    def _value(self, kind):
        kind = getattr(kind, "impl", kind)
        if isinstance(kind, sa.Enum):
            return self._random.choice(kind.enums)
        if isinstance(kind, sa.Boolean):
            return True
        if isinstance(kind, sa.DateTime):
            return datetime.datetime(2020, 1, 1)
        number = 10_000 + next(self._numbers)
        return number if isinstance(kind, sa.Integer) else str(self._random.random())[2:12]


def lacking(ours, theirs, way="row"):
    """Where Neutron's row has something loaded that ours has not, or has otherwise."""
    if isinstance(theirs, list) and len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=True):
            yield from lacking(one, other, way)
    elif ours is not None and (state := sa.inspect(theirs, raiseerr=False)):
        for key in set(state.mapper.attrs.keys()) - state.unloaded:
            both = [vars(it).get(key, "unloaded") for it in (ours, theirs)]
            if all(isinstance(it, list) for it in both) and not state.mapper.attrs[key].order_by:
                both = [sorted(it, key=lambda row: sa.inspect(row).identity) for it in both]
            yield from lacking(*both, f"{way}.{key}")
    elif ours != theirs:
        yield way


def turn(on):
    cfg.CONF.set_override("shortcut_row_loads", on, group="fastsg")


@pytest.mark.parametrize("model", relations.JOINED)
def test_rows_have_what_neutrons_have(database, model, monkeypatch):
    monkeypatch.setattr(relations, "_ROWS_PER_QUERY", 3)
    with database.connect() as db:
        db.connection.driver_connection.execute("PRAGMA foreign_keys = OFF")
        filler = Filler(db, seed=1)
        ids = [filler.row(model, chance)["id"] for chance in (0, 0.2, 0.5, 0.5, 0.8, 1)]
        db.commit()
        db.connection.driver_connection.execute("PRAGMA foreign_keys = ON")

    def load(on):
        turn(on)
        admin = context.get_admin_context()
        together = objects_db.get_objects(OBJECTS[model], admin, id=ids)
        alone = [objects_db.get_object(OBJECTS[model], admin, id=id) for id in ids]
        return [*sorted(together, key=lambda it: it.id), *alone]

    ours, theirs = load(True), load(False)
    assert len(theirs) == 2 * len(ids)
    assert set(lacking(ours, theirs)) == set()
    eager = {it for it in filler.filled if it.parent.class_ is model}
    assert {it.key for it in eager if not getattr(theirs[-1], it.key)} == set()


@pytest.fixture
def port(tenant):
    return tenant.create_port(tenant.create_network("10.0.0.0/24"), [tenant.create_group()])


def test_an_ordinary_port_takes_three_queries(port, database):
    def queries(on):
        turn(on)
        with statements(database) as seen:
            directory.get_plugin().get_port(context.get_admin_context(), port["id"])
        return sum(it.startswith("SELECT") and it != "SELECT 1" for it in seen)

    assert queries(True) == 3
    assert queries(False) >= 8


def test_a_sessions_changes_are_kept_and_a_refresh_loads_all(port):
    admin, plugin = context.get_admin_context(), directory.get_plugin()
    with db_api.CONTEXT_WRITER.using(admin) as session:
        row = plugin._get_port(admin, port["id"])
        whole = set(vars(row))
        row.dhcp_opts.append(option := ExtraDhcpOpt(opt_name="mtu", opt_value="1400"))
        with session.no_autoflush:
            assert plugin._get_port(admin, port["id"]).dhcp_opts == [option]
        session.add(option)
        session.flush()
        session.expire(row)
        assert row.name == port["name"]
    assert set(vars(row)) >= whole
    assert row.dhcp_opts == [option]
