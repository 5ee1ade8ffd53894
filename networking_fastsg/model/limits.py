"""The sizes that the API accepts and that a host is built for."""

MAX_RULES_PER_GROUP = 10_000
MAX_GROUPS_PER_PORT = 250
MAX_REMOTE_SETS_PER_GROUP = 250
MAX_FIXED_IPS_PER_PORT = 500
MAX_DHCP_OPTIONS_PER_PORT = 500
MAX_MEMBERS = 50_000
MAX_PORTS_PER_HOST = 1_000
MAX_PORTS_PER_SCOPE = 1_000

# OVS drops a packet after 4,096 resubmits. Between two ports of one host a packet spends
# them on both directions, and the rest of the bridge needs a few.
MAX_LOOKUPS_PER_PORT = 2_000


def group_lookups(remote_sets: int) -> int:
    """Returns what a group costs each of its ports in one direction, by its distinct remote sets
    there.

    One lookup finds the group and one its plain rules. Each remote set takes one for its rules and
    one for its members, however many of either there are.
    """
    return 2 + 2 * remote_sets


def ranked_lookups(remote_sets: int) -> int:
    """Returns what a ranked group costs, which a packet may meet three times at one port."""
    return 3 * (4 + group_lookups(remote_sets))
