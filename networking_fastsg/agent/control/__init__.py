"""Starts what runs beside the engine: connection limits, the control socket, and metrics."""

from oslo_config import cfg
from oslo_log import log as logging

from networking_fastsg.agent.connection_limits.conntrack import ConnectionTable
from networking_fastsg.agent.connection_limits.limiter import Limiter, remove_limits
from networking_fastsg.agent.control import server
from networking_fastsg.agent.control.commands import Commands
from networking_fastsg.agent.firewall import FastsgFirewallDriver

LOG = logging.getLogger(__name__)


def start(driver: FastsgFirewallDriver) -> None:
    """Only logs a failure, because filtering depends on none of these."""
    conf = cfg.CONF.fastsg
    table = ConnectionTable(cfg.CONF.OVS.datapath_type)
    limiter = Limiter(driver.engine, table)
    if conf.limit_connections:
        limiter.start()
    else:
        remove_limits(table)
    commands = Commands(driver, limiter)
    try:
        server.serve(conf.control_socket, commands.by_name())
    except OSError as error:
        LOG.error(
            "fastsg-ctl will not work: cannot listen on [fastsg] control_socket %s: %s",
            conf.control_socket,
            error,
        )
    if conf.metrics_port:
        _serve_metrics(driver, limiter, conf.metrics_address, conf.metrics_port)


def _serve_metrics(driver: FastsgFirewallDriver, limiter: Limiter, address: str, port: int) -> None:
    try:
        from networking_fastsg.agent.control import metrics

        metrics.serve(driver.engine, limiter, address, port)
    except ImportError as error:
        LOG.error("No metrics: [fastsg] metrics_port needs networking-fastsg[metrics]: %s", error)
    except OSError as error:
        LOG.error("No metrics: cannot listen on %s port %d: %s", address, port, error)
