"""How the server stores the hosts' reports of rules in use."""

import datetime

import sqlalchemy as sa
from oslo_utils import timeutils

from networking_fastsg.model.traffic import rule_tag
from networking_fastsg.server.db.rule_uses import rule_uses
from networking_fastsg.server.traffic import usage
from tests.server.in_process.base import statements


def test_a_rule_in_use_costs_one_write_an_hour_and_its_row_goes_with_it(tenant, database):
    group = tenant.create_group()
    kept, deleted = (tenant.create_rule(group, "tcp", port) for port in (1, 2))
    start = datetime.datetime(2031, 1, 1)
    try:
        with statements(database) as seen:
            for minutes in range(0, 181, 5):
                timeutils.set_time_override(start + datetime.timedelta(minutes=minutes))
                usage.note({rule_tag(it["id"]): 0 for it in (kept, deleted)})
    finally:
        timeutils.clear_time_override()
    assert len([it for it in seen if it.startswith(("INSERT", "UPDATE"))]) == 4

    tenant.delete("security_group_rule", deleted["id"])
    usage.collect()
    with database.connect() as db:
        assert db.scalars(sa.select(rule_uses.c.tag)).all() == [rule_tag(kept["id"])]
    matched = {it["id"]: it["last_matched_at"] for it in tenant.usage(group)["rules"]}
    assert matched.pop(kept["id"]) == "2031-01-01T03:00:00Z"
    assert set(matched.values()) == {None}
