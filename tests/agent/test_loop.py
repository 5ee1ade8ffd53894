"""The race between the agent's two views of the OVSDB, which a real switch shows only by chance."""

import types

from networking_fastsg.agent.compat.hooks.loop import Loop

PLUGGED = {"added": [{"name": "tap", "ofport": 7}], "modified": [], "removed": []}


def agent_whose_copy_shows(*states):
    """Each look at the copy sees the next state; the last one stays."""
    left = list(states)
    bridge = types.SimpleNamespace(
        get_ports_attributes=lambda *_, **__: left.pop(0) if len(left) > 1 else left[0]
    )
    agent = types.SimpleNamespace(int_br=bridge, fullsync=False)
    agent.rpc_loop = agent.loop_count_and_wait = agent.process_network_ports = None
    agent.process_ports_events = lambda events: bridge.get_ports_attributes()
    Loop(agent)
    return agent


def test_a_port_is_processed_only_once_the_copy_has_its_ofport():
    rows = [[{"name": "tap", "ofport": ofport}] for ofport in (3, [], 7)]
    agent = agent_whose_copy_shows([], *rows)
    assert agent.process_ports_events(PLUGGED) == rows[-1]
    assert not agent.fullsync


def test_a_copy_that_stays_behind_leads_to_a_full_sync():
    agent = agent_whose_copy_shows([])
    agent.process_ports_events(PLUGGED)
    assert agent.fullsync
