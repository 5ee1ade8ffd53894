"""What a question about a packet may cost a host, on the real core."""

import dataclasses
import itertools
import types

import pytest

from networking_fastsg.agent.rpc import explain_endpoint, question_limiter
from networking_fastsg.model.addresses import Member, member_entry
from networking_fastsg.pipeline.gate.placement import Placement
from networking_fastsg.pipeline.ports.port import Port
from networking_fastsg.pipeline.ports.registry import HANDOVER
from networking_fastsg.pipeline.problems import Problem
from tests.pipeline.explain.test_verdicts import ADDRESSES, PEER, PORT, A, B, host_with, ssh

SSH = {"peer": PEER, "protocol": "tcp", "port": "22"}


def asker(rules, members=()):
    return asking(host_with([A], {f"rules:{A}": rules, f"members:{B}": members}).host)


def asking(host):
    reconciler = types.SimpleNamespace(confirmed=True)
    engine = types.SimpleNamespace(read=lambda job: job(host, 0), reconciler=reconciler)
    device = {"mac_address": "fa:16:3e:00:00:01", "fixed_ips": ["10.0.0.1"]}
    return explain_endpoint.VerdictAnswerer(
        types.SimpleNamespace(engine=engine, ports={PORT: device})
    )


@pytest.mark.parametrize(("last", "verdict"), [("10.0.0.3/31", "allowed"), ("10.0.0.3", "dropped")])
def test_it_goes_through_no_members(monkeypatch, last, verdict):
    others = [member_entry("other", f"10.1.{n >> 8}.{n & 255}") for n in range(900)]
    host = asker([ssh(remote=f"members:{B}")], [*others, member_entry("last", last)])
    parsed, parse = [], Member.parse
    monkeypatch.setattr(Member, "parse", lambda entry: parsed.append(entry) or parse(entry))
    assert host.answer(PORT, SSH).verdict == verdict
    assert 0 < len(parsed) < 40


@pytest.mark.parametrize("leaver", [PORT, "other"])
def test_a_member_that_waits_for_the_end_of_a_handover_is_not_said_to_be_allowed(leaver):
    rig = host_with([A], {f"rules:{A}": [ssh(remote=f"members:{B}")], f"members:{B}": []})
    ports = {
        it: Port(it, "project", Placement(n, 1), ADDRESSES, frozenset([A]))
        for it, n in ((PORT, 5), ("other", 6))
    }
    rig.wire(*ports.values())
    rig.wire(dataclasses.replace(ports[leaver], groups=frozenset([B])))
    rig.publish({f"members:{B}": [member_entry("peer", PEER)]})
    assert asking(rig.host).answer(PORT, SSH).verdict == "dropped"
    rig.run(HANDOVER)
    assert asking(rig.host).answer(PORT, SSH).verdict == (
        "dropped" if leaver == PORT else "allowed"
    )


def test_a_port_with_too_many_rules_is_declined(monkeypatch):
    monkeypatch.setattr(explain_endpoint, "_MOST_RULES", 1)
    assert asker([ssh("one")]).answer(PORT, SSH).verdict == "allowed"
    assert "too many rules" in asker([ssh("one"), ssh("two")]).answer(PORT, SSH).reason


def test_endless_questions_get_a_fifth_of_the_time(monkeypatch):
    """Each look at the clock takes 10 ms, and so does an answer."""
    host, ticks = asker([ssh()]), itertools.count()
    clock = types.SimpleNamespace(monotonic=lambda: next(ticks) / 100)
    monkeypatch.setattr(question_limiter, "time", clock)
    limiter = question_limiter.QuestionLimiter()
    answered = sum(bool(limiter.run(lambda: host.answer(PORT, SSH))) for _ in range(5_000))
    assert 0.19 < answered / next(ticks) < 0.21


def test_a_host_whose_flows_do_not_follow_from_its_rules_gives_no_verdict():
    host = host_with([A], {f"rules:{A}": [ssh()]}).host
    flooded = SSH | {"address": "224.0.0.18"}
    assert asking(host).answer(PORT, flooded).verdict == "allowed"
    host._planner.set_gate(is_closed=False)
    assert [asking(host).answer(PORT, it).verdict for it in (flooded, SSH)] == ["", "allowed"]
    host.problems.note(PORT, Problem("closed after an error"))
    assert asking(host).answer(PORT, SSH).verdict == ""
