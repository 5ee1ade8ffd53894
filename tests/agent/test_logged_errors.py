"""The checks that other tests make on an agent's log can fail."""

import subprocess
import sys

import pytest

from tests.fixtures import logs

_FAILING_JOB = """
from oslo_config import cfg
from oslo_log import log

from networking_fastsg import options
from networking_fastsg.agent.engine import Engine
from networking_fastsg.agent.switch.connection import SwitchError

def connect():
    raise SwitchError("there is no switch")

options.register()
log.register_options(cfg.CONF)
cfg.CONF([])
log.setup(cfg.CONF, "neutron")
Engine(connect).post(lambda host, now: 1 / {divisor})
"""


@pytest.mark.parametrize("divisor", [0, 1])
def test_a_job_that_fails_in_the_engine_is_found_in_the_log(divisor):
    command = [sys.executable, "-c", _FAILING_JOB.format(divisor=divisor)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    found = logs.errors(done.stdout + done.stderr)
    assert any("ZeroDivisionError" in it for it in found) if divisor == 0 else not found


def test_looking_for_words_that_nothing_logs_is_an_error():
    assert logs.lines_with("one\nUnexpected error\n", "Unexpected error") == ["Unexpected error"]
    with pytest.raises(AssertionError, match="never logs"):
        logs.lines_with("", "Unexpected error in fastsg")
