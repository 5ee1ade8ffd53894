"""Refuses to start an agent that is half enabled, or that runs beside something unsafe."""

import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

from oslo_config import cfg

from networking_fastsg.options import DRIVER_NAMES, NAME

LOG = logging.getLogger(__name__)

# These agent extensions look for the name "openvswitch" to learn that br-int has a firewall.
_UNSAFE_NEIGHBOURS = {
    "fwaas_v2": "it would let accepted packets bypass security groups",
    "local_ip": "its address translation would clash with the firewall's",
}


def refuse(reason: str) -> NoReturn:
    """Ends the process. After an exception the agent would hang, or run on without us."""
    LOG.critical("%s Agent terminated!", reason)
    print(reason, file=sys.stderr, flush=True)
    exit_process(1)


def exit_process(status: int) -> NoReturn:
    """Ends the process from any thread, without waiting for the others."""
    logging.shutdown()
    os._exit(status)


@contextlib.contextmanager
def refusing_on_error(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        LOG.exception(what)
        refuse(f"{what}: {error!r}.")


def require_extension() -> None:
    if NAME not in cfg.CONF.agent.extensions:
        refuse(
            "The fastsg firewall driver needs the fastsg agent extension: "
            "add fastsg to [agent] extensions."
        )
    # Neutron only logs an extension that it cannot import, and runs on without it.
    with refusing_on_error("The fastsg agent extension cannot be loaded"):
        importlib.import_module("networking_fastsg.agent.extension")


def require_safe_neighbours() -> None:
    for name in sorted(_UNSAFE_NEIGHBOURS.keys() & cfg.CONF.agent.extensions):
        refuse(
            f"fastsg cannot run beside the {name} extension, since {_UNSAFE_NEIGHBOURS[name]}: "
            "remove one of them from [agent] extensions."
        )


def has_firewall_driver() -> bool:
    conf = cfg.CONF.SECURITYGROUP
    return bool(conf.firewall_driver in DRIVER_NAMES and conf.enable_security_group)


def require_firewall_driver() -> None:
    if cfg.CONF.SECURITYGROUP.firewall_driver not in DRIVER_NAMES:
        refuse(
            "The fastsg agent extension needs the fastsg firewall driver: "
            "set [securitygroup] firewall_driver = fastsg."
        )
    if not cfg.CONF.SECURITYGROUP.enable_security_group:
        refuse(
            "The fastsg agent extension needs security groups: "
            "set [securitygroup] enable_security_group = true."
        )
