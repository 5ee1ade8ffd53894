"""The configuration files of the Neutron processes."""

import configparser
from pathlib import Path

from networking_fastsg.sandbox.machine.fabric import PHYSNET
from networking_fastsg.sandbox.spec import Driver, Settings

PASTE = """\
[composite:neutron]
use = egg:Paste#urlmap
/: versions
/v2.0: api

[pipeline:api]
pipeline = request_id catch_errors {identity} extensions v2

[filter:request_id]
paste.filter_factory = oslo_middleware:RequestId.factory

[filter:catch_errors]
paste.filter_factory = oslo_middleware:CatchErrors.factory

[filter:authtoken]
paste.filter_factory = keystonemiddleware.auth_token:filter_factory

[filter:keystonecontext]
paste.filter_factory = neutron.auth:NeutronKeystoneContext.factory

[filter:extensions]
paste.filter_factory = neutron.api.extensions:plugin_aware_extension_middleware_factory

[app:versions]
paste.app_factory = neutron.pecan_wsgi.app:versions_factory

[app:v2]
paste.app_factory = neutron.api.v2.router:APIRouter.factory
"""


def write(path: Path, *layers: Settings) -> Path:
    """Write one file in which later layers override earlier ones."""
    parser = configparser.ConfigParser(interpolation=None, default_section="")
    for layer in layers:
        parser.read_dict(
            {name: {k: str(v) for k, v in section.items()} for name, section in layer.items()}
        )
    with path.open("w") as file:
        parser.write(file)
    return path


def _listed(**wanted: bool) -> str:
    return ",".join(name for name, is_wanted in wanted.items() if is_wanted)


def common(host: str, folder: Path) -> Settings:
    return {
        "DEFAULT": {
            "host": host,
            "state_path": folder,
            "use_stderr": True,
        },
        "oslo_concurrency": {"lock_path": folder / "locks"},
        # sudo would drop OVS_RUNDIR, and point the agent at the machine's own switch.
        "agent": {"root_helper": "/usr/bin/env"},
    }


def server(
    paste: Path, database_url: str, rpc_workers: int, fastsg: bool, logging: bool
) -> Settings:
    unlimited = (
        "network",
        "subnet",
        "port",
        "security_group",
        "security_group_rule",
        "rbac_policy",
    )
    return {
        "DEFAULT": {
            "core_plugin": "ml2",
            "service_plugins": _listed(fastsg=fastsg, log=logging),
            "api_paste_config": paste,
            "rpc_workers": rpc_workers,
            "rpc_state_report_workers": 0,
            "notify_nova_on_port_status_changes": False,
            "notify_nova_on_port_data_changes": False,
        },
        "database": {"connection": database_url},
        "quotas": {"default_quota": -1, **{f"quota_{name}": -1 for name in unlimited}},
        "ml2": {
            "type_drivers": "vxlan,vlan,flat",
            "tenant_network_types": "vxlan",
            "mechanism_drivers": _listed(openvswitch=True, l2population=True, fastsg=fastsg),
            "extension_drivers": "port_security",
        },
        "ml2_type_vxlan": {"vni_ranges": "1:1000"},
        "ml2_type_vlan": {"network_vlan_ranges": f"{PHYSNET}:100:299"},
        "ml2_type_flat": {"flat_networks": PHYSNET},
    }


def ovs_agent(driver: Driver, tunnel_address: str, logging: bool) -> Settings:
    return {
        "ovs": {"local_ip": tunnel_address, "bridge_mappings": f"{PHYSNET}:br-{PHYSNET}"},
        "agent": {
            "tunnel_types": "vxlan",
            "l2_population": True,
            "extensions": _listed(fastsg=driver == Driver.FASTSG, log=logging),
        },
        # The default is the machine's syslog. The agent's own log has the lines in any case.
        "network_log": {"local_output_log_base": "/dev/null"},
        "securitygroup": {"firewall_driver": driver},
    }


def dhcp_agent(dnsmasq_config: Path) -> Settings:
    return {
        "DEFAULT": {
            "interface_driver": "openvswitch",
            "dnsmasq_config_file": dnsmasq_config,
            "enable_isolated_metadata": False,
            "force_metadata": False,
        }
    }
