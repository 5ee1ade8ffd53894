"""What each kind of change costs, and when a port may come up."""

import pytest

from networking_fastsg.model import limits, previous_release, scopes
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.calls import Page, ReadReply, ReadRequest, WatchRequest
from networking_fastsg.model.rules import Direction, provider_entry, rule_entry
from networking_fastsg.model.sets import SetKind, digest
from networking_fastsg.pipeline.host import PREFETCH_LIFETIME
from networking_fastsg.pipeline.ports import dispatch
from networking_fastsg.pipeline.ports.registry import HANDOVER
from networking_fastsg.pipeline.sync.client import CallKind
from networking_fastsg.pipeline.sync.replica import GAP_WAIT
from tests.pipeline.simulation.host import Rig, make_port, some_id

WEB, DB, INFRA = map(some_id, ("web", "db", "infra"))
rules_of, members_of = SetKind.RULES.of, SetKind.MEMBERS.of


def tcp(port, remote=None, direction="ingress"):
    return rule_entry(some_id((port, remote)), direction, "IPv4", 6, port, port, None, remote)


def members(count):
    return [member_entry(some_id(n), f"10.0.{n >> 8}.{n & 255}") for n in range(count)]


@pytest.fixture
def rig():
    rig = Rig()
    rig.publish(
        {
            rules_of(WEB): [tcp(80, members_of(WEB))],
            members_of(WEB): members(10),
            rules_of(DB): [tcp(5432)],
            rules_of(INFRA): [tcp(53), provider_entry(INFRA)],
        }
    )
    rig.run()
    return rig


def running(rig, *groups):
    port = make_port("vm", 1, groups)
    rig.wire(port)
    rig.run()
    return port


@pytest.mark.parametrize(("ports", "size"), [(1, 10), (100, 2_000)])
def test_a_member_a_rule_and_a_port_cost_the_same_at_any_size(rig, ports, size):
    rig.publish({members_of(WEB): members(size)})
    rig.wire(*(make_port(n, n + 1, [WEB]) for n in range(ports)))
    rig.run()
    syncs = len(rig.requests)
    assert len(rig.publish({members_of(WEB): members(size + 1)})) == 1
    assert len(rig.publish({members_of(WEB): members(size)})) == 1
    assert len(rig.publish({rules_of(WEB): [tcp(80, members_of(WEB)), tcp(22)]})) == 2
    port = make_port("new", 200, [WEB])
    # The network's own flow changes only while some of its buckets are empty.
    assert len(rig.wire(port)) == 29 + (ports == 1)
    assert rig.wire(port) == {}
    rig.run()
    assert [type(it) for it in rig.requests[syncs:]] == [WatchRequest]


def test_a_flow_stays_until_the_last_member_with_its_address_leaves(rig):
    running(rig, WEB)
    first, second = (member_entry(some_id(name), "10.9.9.9") for name in "xy")
    rig.publish({members_of(WEB): [first, second]})
    assert rig.publish({members_of(WEB): [second]}) == {}
    assert list(rig.publish({members_of(WEB): []}).values()) == [None]


def test_reordered_and_repeated_updates_need_no_sync(rig):
    running(rig, WEB)
    syncs = len(rig.requests)
    first, second = (rig.server.change({members_of(WEB): members(n)}) for n in (11, 12))
    rig.host.receive(second, rig.now)
    assert rig.write() == {}
    for update in (first, first, second):
        rig.host.receive(update, rig.now)
    rig.run()
    assert (rig.count("member"), len(rig.requests)) == (12, syncs)


def test_a_gap_is_repaired_at_once_and_a_lost_last_update_by_the_next_check(rig):
    running(rig, WEB)
    rig.server.change({members_of(WEB): members(5)})
    rig.publish({members_of(WEB): members(4)})
    rig.run(GAP_WAIT)
    assert rig.count("member") == 4
    rig.server.change({members_of(WEB): members(3)})
    rig.run(10 + GAP_WAIT)
    assert rig.count("member") == 3


def test_a_check_does_not_resend_a_set_whose_update_is_on_its_way(rig):
    running(rig, WEB)
    rig.wait(10)
    request = rig.ask(CallKind.CHECK)
    update = rig.server.change({members_of(WEB): members(11)})
    rig.tell(CallKind.CHECK, request, rig.server.answer(request))
    assert not rig.ask(CallKind.REPAIR)
    rig.host.receive(update, rig.now)
    syncs = len(rig.requests)
    rig.run()
    assert (rig.count("member"), len(rig.requests)) == (11, syncs)


def test_an_older_page_of_the_same_epoch_is_refused(rig):
    running(rig, WEB)
    name = members_of(WEB)
    rig.publish({name: members(9)})
    rig.server.change({name: members(8)})
    rig.wait(10)
    rig.call(CallKind.CHECK)
    rig.wait(GAP_WAIT)
    request, revision = rig.ask(CallKind.REPAIR), rig.host.replica.sets[name].revision
    old = ReadReply("first", revision - 1, {name: Page(members(10), digest(members(10)), True)})
    rig.tell(CallKind.REPAIR, request, old)
    assert rig.write() == {}
    rig.run(3)
    assert rig.count("member") == 8


def test_failed_syncs_back_off_and_hosts_spread_out():
    first_retries = set()
    for seed in range(20):
        rig, times = Rig(seed=seed), []
        while rig.now < 160:
            if rig.ask(CallKind.CHECK):
                times.append(rig.now)
                rig.host.sync_client.failed(CallKind.CHECK, rig.now)
            rig.now = rig.host.next_deadline(rig.now)
        assert 15 < len(times) < 35
        first_retries.add(times[1])
    assert len(first_retries) == 20


def test_a_rule_that_waits_for_its_remote_set_holds_back_no_revocation(rig):
    running(rig, WEB, DB)
    rig.publish({members_of(DB): members(3)})
    rig.publish({rules_of(WEB): [tcp(80, members_of(DB))]})
    assert rig.host.groups.remotes(WEB, Direction.INGRESS) == []
    assert rig.count("member") == 0
    assert len(rig.publish({rules_of(DB): [tcp(22)]})) == 4
    assert len(rig.publish({rules_of(WEB): [tcp(80, members_of(DB)), tcp(443)]})) == 2
    rig.fetch_small()
    assert rig.host.groups.remotes(WEB, Direction.INGRESS) == [DB]
    assert rig.count("member") == 3


def test_a_member_is_not_admitted_by_a_rule_whose_revocation_was_lost(rig):
    running(rig, WEB)
    rig.server.change({rules_of(WEB): []})
    assert rig.publish({members_of(WEB): members(11)}) == {}
    assert list(rig.publish({members_of(WEB): members(11)[1:]}).values()) == [None]
    rig.written.clear()
    rig.run(3 * GAP_WAIT)
    assert (rig.count("member"), len(rig.written)) == (0, 9 + 4)


def test_a_port_that_only_leaves_a_group_does_not_wait_for_another(rig):
    running(rig, WEB)
    rig.wire(make_port("vm", 1, [WEB, DB]))
    port = make_port("vm", 1, [DB])
    rig.wire(port)
    assert not rig.looks_up(port, WEB)


def test_a_port_changes_groups_in_one_step(rig):
    running(rig, WEB)
    port = make_port("vm", 1, [DB])
    rig.wire(port)
    assert rig.looks_up(port, WEB)
    rig.fetch_small()
    assert (rig.looks_up(port, WEB), rig.looks_up(port, DB), rig.count("member")) == (
        False,
        True,
        0,
    )


def test_a_port_loses_its_old_group_even_if_the_new_one_never_comes(rig):
    running(rig, WEB)
    port = make_port("vm", 1, [DB])
    rig.wire(port)
    rig.wait(HANDOVER)
    assert not rig.looks_up(port, WEB)


def test_a_port_with_a_provider_group_goes_up_without_its_tenant_groups(rig):
    rig.server.large = {rules_of(WEB), rules_of(INFRA)}
    port = make_port("vm", 1, [WEB, INFRA])
    rig.wire(port)
    rig.wait(0.3)
    rig.fetch_small()
    assert not rig.admitted(port)
    rig.call(CallKind.BULK)
    assert (set(rig.host.groups.installed), rig.admitted(port)) == ({INFRA}, False)
    rig.wait(0.21)
    assert rig.admitted(port)
    assert rig.count("member") == 0
    rig.run()
    assert rig.count("member") == 10


@pytest.mark.parametrize(
    ("groups", "fields"), [([WEB, DB], {}), ([WEB, INFRA], {"migrating_in": True})]
)
def test_other_ports_wait_for_all_their_groups(rig, groups, fields):
    rig.server.large = {rules_of(WEB)}
    port = make_port("vm", 1, groups, **fields)
    rig.wire(port)
    rig.fetch_small()
    rig.wait(60)
    assert not rig.admitted(port)
    rig.run()
    assert rig.admitted(port)


def test_a_port_from_before_a_restart_waits_for_all_its_groups(rig):
    port = running(rig, WEB, INFRA)
    rig.server.large = {rules_of(WEB)}
    rig.start_agent({1: port.id})
    rig.wire(port)
    rig.fetch_small()
    rig.wait(60)
    assert (set(rig.host.groups.installed), rig.admitted(port)) == ({INFRA}, False)


def test_a_provider_group_that_cannot_be_had_holds_back_only_its_own_ports(rig):
    other = some_id("other provider")
    rig.publish({rules_of(other): [provider_entry(other)]})
    rig.server.broken, rig.server.large = {rules_of(INFRA)}, {rules_of(WEB)}
    stuck, fine = make_port("stuck", 1, [INFRA, other]), make_port("fine", 2, [WEB])
    rig.wire(stuck, fine)
    rig.run(60)
    assert (rig.admitted(stuck), rig.admitted(fine)) == (False, True)
    assert len(rig.requests) < 70
    rig.server.broken = set()
    rig.run(3)
    assert rig.admitted(stuck)


def test_projects_take_turns_and_provider_groups_go_before_them(rig):
    many, few = [some_id(f"a{n}") for n in range(4)], [some_id(f"b{n}") for n in range(2)]
    rig.server.large = set(map(rules_of, many + few))
    rig.wire(make_port("a", 1, many, project="a"), make_port("b", 2, few, project="b"))
    rig.fetch_small()
    rig.requests.clear()
    rig.call(CallKind.BULK)
    rig.server.large.add(rules_of(INFRA))
    rig.wire(make_port("late", 3, [INFRA], project="c"))
    rig.run()
    names = {rules_of(g): "a" for g in many} | {rules_of(g): "b" for g in few}
    loads = [it for it in rig.requests if isinstance(it, ReadRequest) and it.bulk]
    order = "".join(names.get(name, "P") for request in loads for name in request.wanted)
    assert order in ("aPbabaa", "bPabaaa")


def test_prefetched_groups_admit_a_port_at_once_and_expire_unused(rig):
    port = make_port("vm", 1, [WEB])
    rig.host.expect(port.target, [WEB], rig.now)
    rig.host.expect(scopes.Target("a", "never plugged"), [DB], rig.now)
    rig.run()
    rig.wire(port)
    assert rig.admitted(port)
    rig.run(PREFETCH_LIFETIME)
    assert set(rig.host.groups.installed) == {WEB}


def test_a_change_of_class_writes_nothing(rig):
    running(rig, WEB, DB)
    assert rig.publish({rules_of(DB): [tcp(5432), provider_entry(DB)]}) == {}
    assert rig.host.groups.is_provider(DB)


def test_a_restart_writes_only_what_changed_however_long_the_server_is_away(rig):
    rig.publish({previous_release.SCOPES: [scopes.cloud_entry(INFRA)]})
    port = running(rig, WEB)
    rig.written.clear()
    rig.start_agent({1: port.id})
    rig.server.change({members_of(WEB): members(9)})
    rig.wire(port)
    rig.wait(600)
    assert rig.written == []
    rig.run()
    assert (len(rig.written), rig.count("member")) == (1, 9)


@pytest.mark.parametrize("restart", [False, True])
def test_the_new_owner_of_an_ofport_inherits_nothing(rig, restart):
    old = running(rig, WEB)
    new = make_port("new", 1, [DB], mac="fa:16:3e:00:00:99")
    if restart:
        rig.start_agent({1: new.id})
    rig.wire(new)
    assert not rig.looks_up(new, WEB)
    assert old.stock_keys[1] not in rig.switch
    rig.host.unwire(old.id, rig.now)
    assert rig.write() == {}


def test_a_port_that_stock_filters_is_taken_over_only_with_its_groups(rig):
    port = make_port("vm", 1, [WEB])
    rig.host.inherited_flows.stock_keys = set(port.stock_keys)
    assert rig.wire(port) == rig.wait(600) == {}
    rig.fetch_small()
    [with_base_flows] = [bundle for bundle in rig.bundles if port.stock_keys[0] in bundle]
    assert with_base_flows is rig.bundles[-1]
    assert rig.count("member") == 10


def test_scope_follows_project_and_exemption(rig):
    ports = [make_port(name, n + 1, [], project=name) for n, name in enumerate("abc")]
    unfiltered = make_port("router", 9, None)
    rig.wire(*ports, unfiltered)
    entries = [scopes.cloud_entry(INFRA), scopes.exempt_entry(INFRA, "b")]
    rig.publish({previous_release.SCOPES: [*entries, scopes.project_entry(DB, "c")]})
    rig.run()
    applied = [{g for g in (INFRA, DB) if rig.looks_up(port, g)} for port in (*ports, unfiltered)]
    assert applied == [{INFRA}, set(), {INFRA, DB}, set()]


def test_past_the_lookups_a_port_keeps_its_provider_groups_and_no_other_port_suffers(rig):
    remotes = [members_of(some_id(n)) for n in range(limits.MAX_REMOTE_SETS_PER_GROUP)]
    heavy = sorted(some_id(f"heavy {n}") for n in range(4))
    sets = {rules_of(group): [tcp(1, remote) for remote in remotes] for group in heavy}
    sets[rules_of(heavy[-1])].append(provider_entry(heavy[-1]))
    rig.publish(sets)
    greedy, modest = make_port("greedy", 1, heavy), make_port("modest", 2, heavy[1:])
    rig.wire(greedy, modest)
    rig.run()
    wiring = rig.host.ports.wired[greedy.id]
    looked_up = dispatch.plain(wiring, rig.host.groups, Direction.INGRESS)
    assert looked_up == [heavy[0], heavy[1], heavy[3]]
    [(problem, _)] = rig.host.problems.take_new()
    assert greedy.id in problem
    assert rig.host.problems.causes.keys() == {heavy[2]}


def test_a_rule_that_cannot_be_matched_allows_nothing_and_is_reported_once(rig):
    running(rig, DB)
    dccp = rule_entry("the-rule", "ingress", "IPv4", 33, 80, 80)
    assert rig.publish({rules_of(DB): [tcp(5432), dccp]}) == {}
    assert len(rig.publish({rules_of(DB): [tcp(5432), dccp, tcp(22), "garbage"]})) == 2
    (first, _), (second, _) = rig.host.problems.take_new()
    assert "the-rule" in first
    assert "protocol 33" in first
    assert "garbage" in second
