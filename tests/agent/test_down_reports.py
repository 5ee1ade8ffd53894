"""Many ports that go down do not hold the agent's loop, and are reported in the right order."""

import threading
from unittest import mock

import pytest

from networking_fastsg.agent.compat.hooks import down_reports
from networking_fastsg.sandbox import wait_until

PORTS = [f"port{n:02}" for n in range(20)]


class Agent:
    context = agent_id = None
    conf = mock.Mock(host="host")

    def __init__(self):
        self.calls, self.server_is_free, self.failing = [], threading.Event(), set()
        self.plugin_rpc = mock.Mock(update_device_list=self._server)
        down_reports.DownReports(self, mock.Mock())

    def _server(self, context, up, down, agent_id, host, refresh_tunnels=False):
        assert self.server_is_free.wait(30)
        self.calls.append((list(up), list(down), refresh_tunnels))
        return {"failed_devices_down": list(self.failing.intersection(down))}

    def treat_devices_removed(self, devices):
        return self.plugin_rpc.update_device_list(None, [], devices, None, "host")

    @property
    def down(self):
        return [port for _, down, _ in self.calls for port in down]


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.setattr(down_reports, "_RETRY_PAUSE", 0)
    return Agent()


def test_the_loop_goes_on_and_a_port_that_comes_back_is_down_first(agent):
    agent.treat_devices_removed(PORTS)
    assert agent.calls == []
    # The server answers once the loop has come to wait for it.
    threading.Timer(0.1, agent.server_is_free.set).start()
    agent.plugin_rpc.update_device_list(None, PORTS[-1:], [], None, "host")
    wait_until(lambda: sorted(agent.down) == PORTS, "all reports")
    order = [(up, refresh) for up, down, refresh in agent.calls if PORTS[-1] in up + down]
    assert order == [([], False), (PORTS[-1:], True)]


def test_a_port_that_fails_is_tried_a_few_times_and_holds_up_no_other(agent):
    agent.failing = {PORTS[0]}
    agent.server_is_free.set()
    agent.treat_devices_removed(PORTS)
    wait_until(lambda: agent.down.count(PORTS[0]) == 5, "the last try")
    assert agent.down[: len(PORTS)] == PORTS
