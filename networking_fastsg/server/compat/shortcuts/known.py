"""Lists the Neutron code for which each shortcut is known to give Neutron's answers.

A shortcut would bypass a fix to a method that it replaces, so it is used only where the source of
those methods is, to the letter, one that it was tested against.
"""

import ast
import functools
import hashlib
import importlib.metadata
from pathlib import Path

import neutron
from oslo_config import cfg

RELEASES = ("27", "28", "29")

_GROUPS = "db/securitygroups_db.py"

# For each shortcut and file, these are the definitions that it replaces, imitates or leaves out.
NEUTRON_CODE = {
    "port_groups": {
        _GROUPS: "_get_security_groups_on_port _get_default_sg_id _validate_sgs_for_port "
        "_process_port_create_security_group _update_security_group_on_port",
    },
    "group_reads": {
        _GROUPS: "get_security_group get_security_groups _get_security_group "
        "_make_security_group_dict _make_security_group_rule_dict",
        "db/models/securitygroup.py": "SecurityGroupRule",
        "objects/securitygroup.py": "from_db_object",
        "objects/base.py": "_load_object",
        "services/timestamp/timestamp_db.py": "_format_timestamp _extend_resource_dict_timestamp",
    },
    "rule_writes": {
        _GROUPS: "_check_for_duplicate_rules _rule_to_key _get_ip_proto_name_and_num "
        "get_default_security_group",
    },
    "rule_bulks": {
        _GROUPS: "create_security_group_rule_bulk_native _create_security_group_rule "
        "_validate_security_group_rules _check_security_group",
        "api/v2/base.py": "_belongs_to_default_sg",
        "objects/base.py": "create",
        "plugins/ml2/ovo_rpc.py": "_ObjectChangeHandler",
    },
    "address_groups": {
        "db/address_group_db.py": "add_addresses remove_addresses get_address_group "
        "_get_address_group _process_requested_addresses _make_address_group_dict",
        "objects/address_group.py": "AddressAssociation",
        "plugins/ml2/ovo_rpc.py": "_ObjectChangeHandler",
    },
    "port_reports": {
        "plugins/ml2/rpc.py": "update_device_list update_device_up update_port_status_to_active "
        "notify_l2pop_port_wiring",
        "plugins/ml2/plugin.py": "port_bound_to_host _port_provisioned",
        "plugins/ml2/drivers/l2pop/mech_driver.py": "update_port_up update_port_postcommit",
    },
    "row_loads": {
        "db/db_base_plugin_common.py": "_get_port _get_network",
        "objects/db/api.py": "get_object get_objects _get_filter_query",
        "plugins/ml2/db.py": "get_port get_port_db_objects",
    },
    "port_statuses": {
        "db/segments_db.py": "_make_segment_dict",
        "plugins/ml2/db.py": "get_port get_port_db_objects",
        "plugins/ml2/driver_context.py": "_expand_segment",
        "plugins/ml2/ovo_rpc.py": "_ObjectChangeHandler",
        "plugins/ml2/plugin.py": "update_port_statuses _update_individual_port_db_status",
        "plugins/ml2/rpc.py": "update_device_list",
    },
}

# These cover every release from 27.0.0 to 29.0.0. Before adding one, read what Neutron changed, and
# run the tests on it.
DIGESTS = {
    "port_groups": "8ea8e39070cf c4675322a276",
    "group_reads": "b9d028d7abc4 eeb371d7e9c3 4f9423305cdb",
    "rule_writes": "1f399d81baf8",
    "rule_bulks": "170ce6a8249f 4e9f6d5b7e83",
    "address_groups": "3c5f21da9579",
    "port_reports": "20cf180e5860",
    "row_loads": "178ae11d4f72",
    "port_statuses": "d714bc041aec",
}


def unsupported_reason(name: str) -> str | None:
    """Returns why the shortcut may not be used with this Neutron, or None if it may."""
    version = importlib.metadata.version("neutron")
    if version.partition(".")[0] not in RELEASES:
        return f"it has not been tested with Neutron {version}"
    found = digest(name, Path(neutron.__file__).parent)
    if found not in DIGESTS[name].split():
        return f"the code that it replaces is new in Neutron {version} (digest {found})"
    return None


def fallen_back() -> dict[str, str]:
    """Returns each shortcut that is turned on but that this Neutron cannot use, with the reason."""
    wanted = (name for name in NEUTRON_CODE if cfg.CONF.fastsg[f"shortcut_{name}"])
    return {name: reason for name in wanted if (reason := unsupported_reason(name))}


def digest(name: str, package: Path) -> str:
    texts = [
        text
        for file, wanted in NEUTRON_CODE[name].items()
        for defined, text in _definitions(package / file)
        if defined in wanted.split()
    ]
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:12]


@functools.cache
def _definitions(file: Path) -> list[tuple[str, str]]:
    """Returns the name and text of each class, function and method."""
    source = file.read_text(encoding="utf-8") if file.exists() else ""
    lines, outer = source.splitlines(keepends=True), ast.parse(source).body
    inner = [it for node in outer if isinstance(node, ast.ClassDef) for it in node.body]
    return [
        (it.name, "".join(lines[_first_line(it) - 1 : it.end_lineno]))
        for it in outer + inner
        if isinstance(it, ast.FunctionDef | ast.ClassDef)
    ]


def _first_line(definition: ast.FunctionDef | ast.ClassDef) -> int:
    return min((it.lineno for it in definition.decorator_list), default=definition.lineno)
