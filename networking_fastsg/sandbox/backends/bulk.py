"""Big fixtures, written straight into Neutron's tables: the API makes only a few a second.

Nothing is told about these rows. Load a group before any host has a port in it.
"""

import ipaddress
import itertools
import json
import secrets
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.backends.database import Database, Row
from networking_fastsg.sandbox.errors import SandboxError

_RULE_DEFAULTS = {
    "direction": "ingress",
    "ethertype": "IPv4",
    "protocol": None,
    "port_range_min": None,
    "port_range_max": None,
    "remote_ip_prefix": None,
    "remote_group_id": None,
    "remote_address_group_id": None,
}


def _insert(cursor: Any, table: str, rows: Sequence[Row]) -> None:
    if rows:
        columns = list(rows[0])
        slots = ", ".join(["%s"] * len(columns))
        cursor.executemany(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({slots})",
            [[row[column] for column in columns] for row in rows],
        )


def _insert_resources(cursor: Any, table: str, rows: Sequence[Row]) -> None:
    """Insert rows, each with the standard attributes that it must have."""
    batch = str(uuid.uuid4())
    cursor.execute("SELECT UTC_TIMESTAMP() AS now")
    now = cursor.fetchone()["now"]
    standard = {"resource_type": table, "description": batch, "created_at": now, "updated_at": now}
    _insert(cursor, "standardattributes", [standard] * len(rows))
    cursor.execute("SELECT id FROM standardattributes WHERE description = %s", [batch])
    ids = [found["id"] for found in cursor.fetchall()]
    # The update goes by key, since a scan would lock every row and deadlock with the server.
    by_key = "UPDATE standardattributes FORCE INDEX (PRIMARY) SET description = '' WHERE id IN %s"
    if ids:
        cursor.execute(by_key, [ids])
    linked = [row | {"standard_attr_id": id} for row, id in zip(rows, ids, strict=True)]
    _insert(cursor, table, linked)


class BulkLoader:
    def __init__(self, database: Database) -> None:
        self._database = database

    def groups(self, project: str, count: int) -> list[Resource]:
        """Add security groups that have no rule at all."""
        rows = [{"id": str(uuid.uuid4()), "project_id": project, "name": ""} for _ in range(count)]
        with self._database.transaction() as cursor:
            _insert_resources(cursor, "securitygroups", rows)
        return rows

    def address_groups(self, project: str, cidrs: Sequence[Sequence[str]]) -> list[Resource]:
        """Add an address group for each list of CIDRs."""
        rows = [{"id": str(uuid.uuid4()), "project_id": project, "name": ""} for _ in cidrs]
        addresses = [
            {"address_group_id": row["id"], "address": cidr}
            for row, its_cidrs in zip(rows, cidrs, strict=True)
            for cidr in its_cidrs
        ]
        with self._database.transaction() as cursor:
            _insert_resources(cursor, "address_groups", rows)
            _insert(cursor, "address_associations", addresses)
        return rows

    def rules(self, group: Resource, rules: Sequence[Mapping[str, object]]) -> list[Resource]:
        """Add rules, given by their API fields; IPv4 ingress unless they say otherwise."""
        owner = {"security_group_id": group["id"], "project_id": group["project_id"]}
        rows = [{"id": str(uuid.uuid4()), **_RULE_DEFAULTS, **owner, **rule} for rule in rules]
        with self._database.transaction() as cursor:
            _insert_resources(cursor, "securitygrouprules", rows)
        return rows

    def ports(
        self, network: Resource, groups: Sequence[Resource], count: int, host: str = ""
    ) -> list[Resource]:
        """Add ports with an address in each subnet; with a `host`, bound and ready to plug."""
        subnets = self._database.sql("SELECT * FROM subnets WHERE network_id = %s", network["id"])
        addresses = {subnet["id"]: self._free_addresses(subnet, count) for subnet in subnets}
        mac_prefix = secrets.token_bytes(2)
        rows = [
            {
                "id": str(uuid.uuid4()),
                "project_id": network["project_id"],
                "network_id": network["id"],
                "name": "",
                "mac_address": (b"\xfa" + mac_prefix + index.to_bytes(3)).hex(":"),
                "admin_state_up": True,
                "status": "DOWN",
                "device_id": "",
                "device_owner": "compute:nova",
                "ip_allocation": "immediate",
            }
            for index in range(count)
        ]
        ports = [
            row
            | {
                "binding:host_id": host,
                "security_groups": [group["id"] for group in groups],
                "fixed_ips": [
                    {"subnet_id": subnet_id, "ip_address": free[index]}
                    for subnet_id, free in addresses.items()
                ],
            }
            for index, row in enumerate(rows)
        ]
        with self._database.transaction() as cursor:
            _insert_resources(cursor, "ports", rows)
            self._insert_addresses(cursor, ports)
            self._insert_security(cursor, ports)
            self._insert_bindings(cursor, ports, network, host)
        return ports

    def _free_addresses(self, subnet: Row, count: int) -> list[str]:
        query = "SELECT ip_address FROM ipallocations WHERE subnet_id = %s"
        taken = {row["ip_address"] for row in self._database.sql(query, subnet["id"])}
        taken.add(subnet["gateway_ip"])
        hosts = map(str, ipaddress.ip_network(subnet["cidr"]).hosts())
        free = list(itertools.islice((host for host in hosts if host not in taken), count))
        if len(free) < count:
            raise SandboxError(f"{subnet['cidr']} has room for {len(free)} ports, not {count}")
        return free

    @staticmethod
    def _insert_addresses(cursor: Any, ports: Sequence[Resource]) -> None:
        rows = [
            {"port_id": port["id"], "network_id": port["network_id"], **fixed}
            for port in ports
            for fixed in port["fixed_ips"]
        ]
        _insert(cursor, "ipallocations", rows)
        # IPAM keeps its own books, and would hand these addresses out again.
        cursor.execute("SELECT id, neutron_subnet_id FROM ipamsubnets")
        ipam = {found["neutron_subnet_id"]: found["id"] for found in cursor.fetchall()}
        booked = [
            {
                "ip_address": row["ip_address"],
                "ipam_subnet_id": ipam[row["subnet_id"]],
                "status": "ALLOCATED",
            }
            for row in rows
        ]
        _insert(cursor, "ipamallocations", booked)

    @staticmethod
    def _insert_security(cursor: Any, ports: Sequence[Resource]) -> None:
        secured = [{"port_id": port["id"], "port_security_enabled": True} for port in ports]
        _insert(cursor, "portsecuritybindings", secured)
        memberships = [
            {"port_id": port["id"], "security_group_id": group_id}
            for port in ports
            for group_id in port["security_groups"]
        ]
        _insert(cursor, "securitygroupportbindings", memberships)

    @staticmethod
    def _insert_bindings(
        cursor: Any, ports: Sequence[Resource], network: Resource, host: str
    ) -> None:
        details = {"port_filter": True, "datapath_type": "netdev", "bridge_name": "br-int"}
        binding = {
            "host": host,
            "vif_type": "ovs" if host else "unbound",
            "vif_details": json.dumps(details) if host else "",
        }
        _insert(cursor, "ml2_port_bindings", [{"port_id": port["id"], **binding} for port in ports])
        if host:
            cursor.execute("SELECT id FROM networksegments WHERE network_id = %s", [network["id"]])
            segment_id = cursor.fetchone()["id"]
            level = {"host": host, "level": 0, "driver": "openvswitch", "segment_id": segment_id}
            levels = [{"port_id": port["id"], **level} for port in ports]
            _insert(cursor, "ml2_port_binding_levels", levels)
