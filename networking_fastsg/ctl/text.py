"""Puts each command's result into words."""

from collections.abc import Iterator

from networking_fastsg.ctl.client import Result

CONNECTION_LIMIT = "connection-limit"
_VERDICTS = {True: "ALLOWED", False: "DROPPED", None: "UNDECIDED"}


def status(result: Result) -> Iterator[str]:
    age = result["last_sync_age"]
    rows = {
        "revision": f"{result['revision']} (epoch {result['epoch'] or 'unknown'})",
        "last sync": "never" if age is None else f"{age:.1f} s ago",
        "switch": "confirmed" if result["switch_confirmed"] else "NOT CONFIRMED",
        "wired": "{ports} ports, {groups} groups, {flows} flows".format_map(result),
        "connections": _connections(result.get("connections")),
    }
    for name, value in rows.items():
        yield f"{name + ':':<16}{value}"
    lists = {
        "pending ports": [_pending_port(port) for port in result["pending_ports"]],
        "pending groups": result["pending_groups"],
        "loading sets": result["loading_sets"],
        "past budget": result["projects_past_budget"],
        "not enforced": result["problems"],
        "ranked groups": [_ranked_group(group) for group in result.get("ranked_groups", ())],
    }
    for name, items in lists.items():
        yield f"{name + ':':<16}{len(items) or 'none'}"
        yield from (f"  {item}" for item in items)


def _connections(state: Result | None) -> str:
    if state is None:
        return "not counted"
    at_limit = len(state["projects_at_limit"]) + len(state["shared_networks_at_limit"])
    used = "{entries} of {table_size}".format_map(state)
    return f"{used}; projects or shared networks AT THEIR LIMIT: {at_limit}" if at_limit else used


def _ranked_group(group: Result) -> str:
    place = "no priority" if group["priority"] is None else f"priority {group['priority']}"
    packets = "unknown" if group["packets"] is None else group["packets"]
    return f"{group['group']} ({group['action']}, {place}, {group['mode']}): {packets} packets"


def _pending_port(port: Result) -> str:
    state = "up" if port["admitted"] else "held down"
    awaited = ", ".join(port["groups"]) or "the server"
    return f"{port['port']} ({state}) has waited {port['age']:.1f} s for {awaited}"


def explain(result: Result) -> Iterator[str]:
    yield "Port {port}, {direction}: {packet}".format_map(result)
    verdict = _VERDICTS[result["allowed"]]
    unknown = () if result["allowed"] is None else result.get("unknown", ())
    yield from (f"NOT KNOWN: {it}" for it in unknown)
    yield f"{f'Apart from that, {verdict.lower()}' if unknown else verdict}: {result['text']}"
    for match in result["matches"]:
        yield "  rule {rule} of {group_kind} group {group}: {rule_text}".format_map(match)
        if match["member"]:
            yield "    through member {member} ({member_address})".format_map(match)
    yield from (f"  {note}" for note in result["notes"])

    trace = result["trace"]
    action = "allows" if trace["allowed"] else "drops"
    if trace["error"]:
        yield f"NOT CONFIRMED by the switch: {trace['error']}"
    elif result["confirmed"] is None:
        # A trace would have to guess at what is not known.
        yield from () if result.get("unknown") else [f"The switch's trace {action} it."]
    elif result["confirmed"] and result["reason"] == CONNECTION_LIMIT:
        yield "The switch's trace confirms that the rules allow it. A trace knows no limits."
    elif result["confirmed"] and unknown:
        yield "The switch's trace agrees, but it does not know that either."
    elif result["confirmed"]:
        yield "Confirmed by the switch's trace."
    else:
        yield f"THE SWITCH DISAGREES: it {action} this packet. Run fastsg-ctl verify. Its trace:"
        yield f"$ {trace['command']}"
        yield trace["output"].rstrip()


def verify(result: Result) -> Iterator[str]:
    if not result["differences"]:
        yield "The switch holds the desired flows."
        return
    kinds = ", ".join(f"{count} {kind}" for kind, count in result["by_kind"].items())
    yield f"The switch differs from the desired flows: {kinds}."
    for flow in result["flows"]:
        yield "  {kind}: table={table} priority={priority} {match}".format_map(flow).rstrip()
    if unlisted := result["differences"] - len(result["flows"]):
        yield f"  and {unlisted} more"


def resync(result: Result) -> Iterator[str]:
    yield f"Flows repaired in the switch: {result['repaired_flows']}."
    if result["synced"]:
        yield f"In sync with the server at revision {result['revision']}."
    else:
        yield "NOT IN SYNC: the server has not answered yet. The agent keeps trying."


def cleanup(result: Result) -> Iterator[str]:
    yield f"Flows removed: {result['removed_flows']}."
    if result["opened_ports"]:
        yield f"NO LONGER FILTERED by fastsg: {', '.join(result['opened_ports'])}"
