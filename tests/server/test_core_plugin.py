"""What a wrapper costs the calls below it."""

import resource
import types

from networking_fastsg.server.api import core_plugin

_CALLS = 2_000


def at_depth(depth, job):
    return at_depth(depth - 1, job) if depth else job()


def page_faults_of_a_loop():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(_CALLS):
        at_depth(3, list)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def test_no_loop_below_a_wrapper_maps_memory_for_each_call(monkeypatch):
    plugin = types.SimpleNamespace(method=at_depth)
    monkeypatch.setattr(core_plugin.directory, "get_plugin", lambda: plugin)
    core_plugin.wrap("method", lambda original, *arguments: original(*arguments))
    faults = [plugin.method(depth, page_faults_of_a_loop) for depth in range(300)]
    assert max(faults) < _CALLS / 2
