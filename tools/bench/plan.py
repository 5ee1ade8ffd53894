"""What is measured on which system, at what sizes and how often."""

import enum
from dataclasses import dataclass


class System(enum.StrEnum):
    FASTSG = "fastsg"
    OPENVSWITCH = "openvswitch"
    IPTABLES_HYBRID = "iptables_hybrid"
    OVN = "ovn"

    @property
    def polls(self) -> bool:
        """True if a change waits for the agent's polling loop, and so takes seconds."""
        return self in (System.OPENVSWITCH, System.IPTABLES_HYBRID)


class Measure(enum.StrEnum):
    API = "api"
    DATAPATH = "datapath"
    MULTICAST = "multicast"
    DENY = "deny"
    BURST = "burst"
    RESTART = "restart"
    MEMBER = "member"
    PLUG = "plug"
    RULE = "rule"
    PROVIDER = "provider"
    BYSTANDER = "bystander"
    LIFE = "life"
    UNINVOLVED = "uninvolved"
    QUARANTINE = "quarantine"
    RECORDS = "records"
    SYNC = "sync"
    FLEET = "fleet"
    MEMORY = "memory"
    NEIGHBOUR = "neighbour"
    REQUESTS = "requests"
    SHORTCUTS = "shortcuts"


# These are the seconds between probes. More probes would take CPU from a peer that needs seconds
# anyway.
FINE_INTERVAL = 0.002
COARSE_INTERVAL = 0.01

# One change may take this many seconds. Stock takes minutes with a thousand rules.
PATIENCE = 900

API_CLIENTS = (1, 4)

# A noisy neighbour's load has this many address groups.
LOADED_SETS = 4

# There are this many provider groups with a priority, and addresses on their first block list.
RANKED_GROUPS = 10
SHORT_LIST = 100
# A sync of a block list adds and removes this many addresses in all.
SYNCED_CHANGES = 100

# This many hosts have a port in the group of the VM whose life is measured.
FOLLOWERS = 10


@dataclass(frozen=True)
class Plan:
    quick: bool = False
    local_ports: int = 80
    # These count the members of the scenario's group. openvswitch stops at `large`, iptables_hybrid
    # at `medium`.
    small: int = 100
    medium: int = 1_000
    large: int = 5_000
    huge: int = 10_000
    most: int = 50_000
    rules: int = 1_000
    cold_rules: int = 10_000
    many_groups: int = 50
    hosts: int = 1_000
    burst_changes: int = 1_000
    memory_sizes: tuple[int, ...] = (100, 25_000, 50_000)
    trials: int = 16
    slow_trials: int = 3
    # A peer that polls starts no further trial of a step after this long.
    slow_seconds: float = 55
    # These are the trials of what takes seconds even on fastsg.
    restarts: int = 2
    bursts: int = 3
    cold_trials: int = 7
    fleet_trials: int = 6
    api_rounds: int = 8
    # One client creates this many ports in each round.
    api_ports: int = 10
    datapath_seconds: float = 0.5
    rest_seconds: float = 10
    # Each of a noisy neighbour's address groups has this many addresses.
    set_addresses: int = 45_000
    most_loads: int = 4
    # These are the longest waits for a trial beside a noisy neighbour, and for its load.
    neighbour_seconds: float = 30
    load_seconds: float = 90
    block_list: int = 50_000
    added_addresses: int = 2_000
    # Multicast is sent to this many ports, and also to `local_ports`.
    many_receivers: int = 1_000
    passing_ports: int = 5_000
    idle_seconds: float = 90
    # A port is quarantined on a host with this many ports, and the given number of denies.
    few_ports: int = 30
    few_denies: int = 5
    many_ports: int = 325
    many_denies: int = 50
    scanned_ports: int = 60_000

    def trials_of(self, system: System) -> int:
        return self.slow_trials if system.polls else self.trials


QUICK = Plan(
    quick=True,
    local_ports=4,
    small=10,
    medium=30,
    large=60,
    huge=100,
    most=150,
    rules=20,
    cold_rules=1_200,
    many_groups=3,
    hosts=20,
    burst_changes=50,
    memory_sizes=(10, 500, 1_000),
    trials=4,
    slow_trials=2,
    restarts=1,
    bursts=2,
    cold_trials=2,
    fleet_trials=2,
    api_rounds=1,
    api_ports=4,
    datapath_seconds=0.1,
    rest_seconds=2,
    set_addresses=2_000,
    most_loads=2,
    neighbour_seconds=10,
    load_seconds=20,
    block_list=500,
    added_addresses=20,
    many_receivers=12,
    passing_ports=20,
    idle_seconds=2,
    few_ports=4,
    few_denies=1,
    many_ports=12,
    many_denies=3,
    scanned_ports=3_000,
)
