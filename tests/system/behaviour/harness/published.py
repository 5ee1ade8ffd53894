"""Holds what the server has published against Neutron's tables, in plain SQL."""

import netaddr

from networking_fastsg.sandbox import wait_until
from tests.fixtures import logs

_PUBLISHED = """
    SELECT set_name AS name, source, CASE
        WHEN set_name LIKE 'rules:%%' THEN ''
        WHEN value LIKE '%% link-local %%' THEN CONCAT('fe80:: ', SUBSTRING_INDEX(value, ' ', -1))
        ELSE value END AS value
    FROM fastsg_entries WHERE set_name IN %s"""
# A rule never changes, so its id stands for it.
_STORED = """
    SELECT * FROM (
        SELECT CONCAT('rules:', security_group_id) AS name, id AS source, '' AS value
        FROM securitygrouprules
        UNION ALL SELECT CONCAT('rules:', id), id, '' FROM securitygroups WHERE NOT stateful
        UNION ALL SELECT CONCAT('rules:', security_group_id), security_group_id, ''
        FROM fastsg_security_groups WHERE provider_class = 'provider'
        UNION ALL SELECT CONCAT('members:', security_group_id), port_id, ip_address
        FROM securitygroupportbindings JOIN ipallocations USING (port_id)
        UNION ALL
        SELECT CONCAT('members:', security_group_id), port_id, CONCAT(ip_address, ' ', mac_address)
        FROM securitygroupportbindings JOIN allowedaddresspairs USING (port_id)
        UNION ALL SELECT CONCAT('members:', security_group_id), port_id, CONCAT('fe80:: ', mac)
        FROM securitygroupportbindings JOIN fastsg_security_groups USING (security_group_id) JOIN (
            SELECT id AS port_id, mac_address AS mac FROM ports
            UNION ALL SELECT port_id, mac_address FROM allowedaddresspairs
        ) AS macs USING (port_id) WHERE provider_class = 'provider'
        UNION ALL SELECT CONCAT('addresses:', address_group_id), address_group_id, address
        FROM address_associations
    ) AS every WHERE name IN %s"""


def _by_value(text):
    """An address, and perhaps a MAC, in whatever spelling."""
    parsers = (netaddr.IPNetwork, netaddr.EUI)
    return [parse(word) for parse, word in zip(parsers, text.split(), strict=False)]


def assert_published(cloud, object_ids):
    """The sets of these groups are right, and it is not the audit that made them so."""
    sql = cloud.database.sql
    wait_until(lambda: not sql("SELECT 1 FROM fastsg_markers WHERE kind != 'audit'"), "publishing")
    # One snapshot, since a host may begin to follow a set meanwhile.
    with cloud.database.transaction() as cursor:
        cursor.execute("SELECT name FROM fastsg_sets WHERE ready")
        names = [row["name"] for row in cursor if row["name"].partition(":")[2] in object_ids]
        assert names, "none of the groups is published"

        def rows(query):
            cursor.execute(query, [names])
            return {(row["name"], row["source"], *_by_value(row["value"])) for row in cursor}

        different = rows(_PUBLISHED) ^ rows(_STORED)
    assert not different, f"published or stored, but not both: {sorted(different)[:20]}"
    repairs = logs.lines_with(cloud.server.periodic.log(), "repairing")
    assert not [line for line in repairs if any(name in line for name in names)]
