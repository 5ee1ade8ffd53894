"""What a restarted agent makes of the flows of a stateless group, and of an unfiltered port."""

from networking_fastsg.model.rules import Direction, Rule, rule_entry, stateless_entry
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.gate.forwarding import unicast
from networking_fastsg.pipeline.ports.states import State
from tests.pipeline.simulation.host import Rig, make_port, some_id

GROUP = some_id("group")
RULES = SetKind.RULES.of(GROUP)
WEB = [rule_entry(f"rule-{port}", "ingress", "IPv4", 6, port, port) for port in (80, 443)]
PORT = make_port("port", 1, [GROUP])


def running(entries, **options):
    rig = Rig(**options)
    rig.publish({RULES: entries})
    rig.wire(PORT)
    rig.run()
    return rig


def restarted_without_the_group(before, switch, **options):
    rig = Rig(before.server, **options)
    rig.switch, rig.server.broken = dict(switch), {RULES}
    rig.start_agent({PORT.ofport: PORT.id})
    rig.wire(PORT)
    rig.run(20)
    return rig


def test_a_group_stays_stateless_while_a_restarted_agent_waits_for_it():
    before = running([*WEB, stateless_entry(GROUP)])
    assert (
        group_lookup.port_flow(Direction.INGRESS, 1, [GROUP], stateless=True)
        in before.switch.items()
    )
    rig = restarted_without_the_group(before, before.switch)
    assert rig.host.ports.wired[PORT.id].state is State.RESUMED
    assert rig.switch == before.switch


def test_a_released_agent_reads_statelessness_as_a_rule_for_what_needs_none():
    rule = Rule.parse(stateless_entry(GROUP))
    assert (rule.direction, rule.version, rule.protocol, rule.low) == ("ingress", 6, 58, 135)


def test_an_unfiltered_port_of_the_previous_release_is_never_taken_for_a_filtered_one():
    """It would have no groups until the scopes of every other port are here."""
    before, free = running(WEB), make_port("free", 2, None)
    before.wire(free)
    before.run()
    rig = Rig(before.server)
    only_ours = unicast.learned_port_flow(free.place).key
    rig.switch = {key: it for key, it in before.switch.items() if key != only_ours}
    rig.start_agent({it.ofport: it.id for it in (PORT, free)})
    assert rig.host.inherited_flows.filtered_ofports == {PORT.ofport}
    rig.wire(PORT, free)
    assert not rig.host.ports.wired[free.id].port.is_filtered
