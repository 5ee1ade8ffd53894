"""Defines the names by which Neutron's settings enable fastsg, and the ``[fastsg]`` section."""

from oslo_config import cfg

NAME = GROUP = "fastsg"
# Neutron takes these by their entry point or by their class.
PLUGIN_NAMES = {NAME, "networking_fastsg.server.plugin.FastsgPlugin"}
DRIVER_NAMES = {NAME, "networking_fastsg.agent.firewall.FastsgFirewallDriver"}

AGENT_OPTIONS: list[cfg.Opt] = [
    cfg.FloatOpt(
        "tenant_wait",
        default=0.5,
        min=0,
        help="Seconds for which a new port that has a provider group waits for its tenant "
        "groups before it becomes ACTIVE without them. They follow as soon as they arrive.",
    ),
    cfg.FloatOpt(
        "sync_interval",
        default=10,
        min=0.5,
        max=60,
        help="The most seconds between two checks of this host's sets and ports against the "
        "server. It bounds how long a lost message goes unnoticed.",
    ),
    cfg.FloatOpt(
        "verify_interval",
        default=30,
        min=1,
        help="Seconds between two comparisons of the switch's flows with the desired ones.",
    ),
    cfg.IntOpt(
        "project_flow_budget",
        default=250000,
        help="The most rule and member flows that one project's ports may cause on one host. "
        "Provider groups are exempt. What does not fit allows nothing, and is reported. "
        "Flows that are already in the switch are never taken away.",
    ),
    cfg.BoolOpt(
        "limit_connections",
        default=True,
        help="Keep any one project from filling the host's connection table, by setting a limit on "
        "each network's conntrack zone. Off, the agent removes those limits when it starts.",
    ),
    cfg.BoolOpt(
        "record_traffic",
        default=True,
        help="Keep a summary of the packets that were dropped, or that a group in audit mode "
        "matched, for the traffic API.",
    ),
    cfg.StrOpt(
        "traffic_log",
        help="A file to which the agent appends those records, as JSON lines. Unset, they stay in "
        "its memory alone.",
    ),
    cfg.BoolOpt(
        "shortcut_single_report",
        default=True,
        help="Do not process and report a port again when its only change is to become ACTIVE.",
    ),
    cfg.BoolOpt(
        "shortcut_port_fetches",
        default=True,
        help="Ask the server for many unknown ports in one call, not in a call for each.",
    ),
    cfg.BoolOpt(
        "shortcut_reconnects",
        default=True,
        help="Have the switch try to reach a stopped agent every second, not every 8, by setting "
        "max_backoff on the agent's controllers that have none.",
    ),
    cfg.StrOpt(
        "control_socket",
        default="$state_path/fastsg.sock",
        help="The Unix socket on which the agent answers fastsg-ctl.",
    ),
    cfg.PortOpt(
        "metrics_port",
        help="The TCP port on which the agent serves Prometheus metrics. Unset, it serves none. "
        "Needs the package's metrics extra.",
    ),
    cfg.HostAddressOpt(
        "metrics_address",
        default="127.0.0.1",
        help="The address on which metrics are served. They are not authenticated.",
    ),
]

_SHORTCUTS = {
    "port_groups": "Check a port's security groups without loading their rules.",
    "group_reads": "Show and list security groups in a constant number of queries.",
    "rule_writes": "Add or delete a rule without loading the group's other rules.",
    "rule_bulks": "Write a bulk of rules at once, and send it to the agents in a few messages.",
    "address_groups": "Show or send an address group without an object for each address.",
    "port_reports": "Take an agent's report that a port is up without loading the whole port.",
    "row_loads": "Load a port, network or subnet from only the tables that have a part of it.",
    "port_statuses": "Read the ports of an agent's report in batches.",
}

SERVER_OPTIONS: list[cfg.Opt] = [
    cfg.IntOpt(
        "audit_interval",
        default=600,
        min=1,
        help="Seconds between two comparisons of the published sets with Neutron's tables. "
        "One also runs whenever a server process starts.",
    ),
    cfg.IntOpt(
        "retention",
        default=600,
        min=5,
        help="Seconds after which a silent host is forgotten, and a set that no host follows "
        "is no longer published. Keep it well above the agents' sync_interval.",
    ),
    cfg.BoolOpt(
        "allow_scope_with_stock_agents",
        default=False,
        help="Let an admin set a provider_scope while some live Open vSwitch agents do not run "
        "fastsg. Ports on those hosts do not get the scoped groups' rules.",
    ),
    cfg.PortOpt(
        "server_metrics_port",
        help="The TCP port on which neutron-periodic-workers serves Prometheus metrics, at "
        "metrics_address. Unset, it serves none. Needs the package's metrics extra.",
    ),
    *(
        cfg.BoolOpt(f"shortcut_{name}", default=True, help=f"{what} Off, Neutron's own code runs.")
        for name, what in _SHORTCUTS.items()
    ),
]


def register() -> None:
    cfg.CONF.register_opts(AGENT_OPTIONS + SERVER_OPTIONS, GROUP)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, AGENT_OPTIONS + SERVER_OPTIONS)]
