"""No project can fill a host's connection table, and one at its limit is told so."""

import contextlib
import json

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures.connection_table import (
    PATIENCE,
    Pair,
    entries,
    is_kernel,
    status,
    table_of_size,
    zones,
)
from tests.system.behaviour.harness.lab import Lab


def verdict(lab, pair):
    """As the project's own member gets it."""
    asked = f"port_id={pair.server.id}&direction=ingress&peer=192.0.2.1&protocol=udp&port=80"
    member = lab.cloud.api.as_project(lab.api.project, ["member", "reader"])
    return member.request("GET", f"security-group-verdict?{asked}")["security_group_verdict"]


def wait_verdict(lab, pair, wanted, meanwhile=lambda: None):
    def answer():
        meanwhile()
        found = verdict(lab, pair)
        return (found["verdict"], found["host"]["answer"]) == (wanted, "same") and found

    return wait_until(answer, f"the verdict to be {wanted}", PATIENCE, interval=0.5)


def wait_listed(lab, text, meanwhile):
    def is_listed():
        meanwhile()
        # The host reports with its next check, which this brings forward.
        fastsg_ctl(lab.home, "resync")
        path = f"security-group-hosts?host={lab.home.host}"
        [host] = lab.cloud.api.request("GET", path)["security_group_hosts"]
        return any(text in problem for problem in host["problems"] or ())

    wait_until(is_listed, f"the host list to say {text!r}", PATIENCE, interval=0.5)


def wait_refused(pair, meanwhile):
    """Again and again, since room comes free whenever an entry of the host expires."""
    wait_until(lambda: meanwhile() or not pair.opened_of_ten(), "a refusal", PATIENCE)


def test_one_project_can_use_most_of_the_table_and_cannot_fill_it(lab):
    home = lab.home
    # From 95% on, Linux drops entries that have had no reply, and the emulator's own connections.
    size, flows = (5_000, 4_500) if is_kernel(home) else (20_000, 30_000)

    def flood():
        first.flood(flows)

    with table_of_size(home, size), contextlib.closing(Lab(lab.cloud)) as other:
        first, second = (Pair(lab, lab.network()) for _ in range(2))
        quiet = Pair(other, other.network())
        assert first.opened_of_ten() == 10
        wait_verdict(lab, first, "allowed")

        answer = wait_verdict(lab, first, "dropped", flood)
        assert answer["reason"] == answer["host"]["reason"] == "connection-limit"
        assert zones(home)[first.zone].entries > 0.65 * size
        wait_refused(first, flood)
        wait_listed(lab, f"Project {lab.api.project} is at its limit", flood)

        # Another network gives the project no more.
        wait_verdict(lab, second, "dropped", lambda: flood() or second.flood(size // 4))
        assert sum(zones(home)[it.zone].entries for it in (first, second)) < 0.81 * size
        assert quiet.opened_of_ten() == 10
        wait_verdict(other, quiet, "allowed")

        def explained():
            flood()
            question = [first.server.id, "--peer=192.0.2.1", "--protocol=udp", "--port=80"]
            done = fastsg_ctl(home, "explain", *question)
            return "DROPPED: the rules allow it, but" in done.stdout and done

        assert wait_until(explained, "fastsg-ctl to say so", PATIENCE).returncode == 0

        # The control: without the limit, the same traffic takes the room of others.
        def takes_more_without_limit():
            home.switch.appctl("dpctl/ct-del-limits", f"zone={first.zone}")
            home.switch.appctl("dpctl/flush-conntrack")
            flood()
            taken = home.switch.appctl("dpctl/dump-conntrack", f"zone={first.zone}").count("\n")
            return taken > 0.85 * size and (is_kernel(home) or not quiet.opened_of_ten())

        with home.agent.paused():
            wait_until(takes_more_without_limit, "the project to take more", PATIENCE)
            home.switch.appctl("dpctl/flush-conntrack")
        wait_until(lambda: first.zone in zones(home), "the limit to be back", PATIENCE)
        wait_verdict(lab, first, "allowed")
        wait_until(lambda: first.opened_of_ten() == 10, "the project to have room", PATIENCE)


def test_a_full_shared_network_is_reported_and_leaves_room_for_other_networks(lab):
    home = lab.home
    size = 5_000 if is_kernel(home) else 2_000

    def flood():
        on_shared.flood(size * 7 // 10)
        on_own.flood(size * 9 // 10)

    with table_of_size(home, size), contextlib.closing(Lab(lab.cloud)) as other:
        shared = lab.network(shared=True)
        on_shared, neighbour = Pair(lab, shared), Pair(other, shared)
        on_own, quiet = Pair(lab, lab.network()), Pair(other, other.network())
        assert neighbour.opened_of_ten() == 10

        answer = wait_verdict(other, neighbour, "dropped", flood)
        assert answer["reason"] == "connection-limit"
        assert lab.api.project not in json.dumps(answer)
        wait_refused(neighbour, flood)
        wait_listed(lab, f"Shared network {shared['id']} is at its limit", flood)
        assert entries(home) < 0.98 * size
        assert quiet.opened_of_ten() == 10
        assert other.api.project not in status(home)["connections"]["projects_at_limit"]
