"""Ends the process when the agent's loop has ended.

With threads, os-ken cannot stop its OpenFlow listener, so the process would stay until it is
killed. It would apply no change meanwhile, and after a crash nothing would restart it.
"""

import threading
from typing import Any

from oslo_log import log as logging

from networking_fastsg.agent import startup
from networking_fastsg.agent.compat import wrap
from networking_fastsg.agent.compat.hooks.loop import Loop

LOG = logging.getLogger(__name__)

# Closing the connections to a broker that does not answer would take minutes.
_CLOSING_SECONDS = 15


def exit_with_loop(agent: Any, loop: Loop) -> None:
    loop.on_exit(threading.Timer(_CLOSING_SECONDS, _exit, [agent]).start)

    def run(original: Any) -> None:
        try:
            original()
        except Exception:
            LOG.exception("The agent's loop has died")
        _exit(agent)

    wrap(agent, "daemon_loop", run)


def _exit(agent: Any) -> None:
    # Only SIGTERM clears this flag.
    startup.exit_process(1 if agent.run_daemon_loop else 0)
