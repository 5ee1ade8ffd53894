"""Questions about packets cannot pile up in a server process."""

import threading

from networking_fastsg.server.diagnosis import host_queries


def test_calls_that_hang_are_capped_and_a_silent_host_is_asked_again_once_it_has_checked(
    monkeypatch,
):
    called, broker_is_back = [], threading.Event()

    def call(_self, host, question):
        called.append(host)
        assert broker_is_back.wait(60)
        raise TimeoutError

    monkeypatch.setattr(host_queries, "_LONGEST_WAIT", 0.01)
    monkeypatch.setattr(host_queries.HostQuerier, "_call", call)
    querier = host_queries.HostQuerier()
    try:
        causes = [
            querier.ask(host, check_age, "port", {}).reason
            for host, check_age in (("a", 3600), ("a", 3600), ("a", 0), ("b", 0))
        ]
    finally:
        broker_is_back.set()
    assert "within a second" in causes[0]
    assert "earlier question" in causes[1]
    assert "within a second" in causes[2]
    assert "Too many questions" in causes[3]
    assert "b" not in called
