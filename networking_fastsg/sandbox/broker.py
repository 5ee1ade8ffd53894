"""RabbitMQ."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import amqp

from networking_fastsg.sandbox.fabric import CONTROLLER_ADDRESS
from networking_fastsg.sandbox.netns import Namespace
from networking_fastsg.sandbox.processes import run
from networking_fastsg.sandbox.requirements import RABBITMQ_SERVER
from networking_fastsg.sandbox.service import Service
from networking_fastsg.sandbox.site import Site
from networking_fastsg.sandbox.spec import Settings

# Not "guest", who may only connect over loopback.
_USER = "neutron"


class Broker(Service):
    def __init__(self, site: Site, namespace: Namespace) -> None:
        super().__init__(site, namespace, "broker")
        self._folder = site.folder / "broker"
        self.env |= {
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_CONF_ENV_FILE": str(self._folder / "env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self._folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self._folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self._folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self._folder / "data"),
            "RABBITMQ_LOG_BASE": str(self._folder),
            "RABBITMQ_LOGS": "-",
            # Erlang's schedulers spin while idle, which would take a core from the tests.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }

    def client_settings(self) -> Settings:
        return {
            "DEFAULT": {"transport_url": f"rabbit://{_USER}:{_USER}@{CONTROLLER_ADDRESS}:5672/"}
        }

    def _command(self) -> Sequence[object]:
        self._folder.mkdir(exist_ok=True)
        (self._folder / "rabbitmq.conf").write_text(
            f"default_user = {_USER}\ndefault_pass = {_USER}\n"
        )
        return [RABBITMQ_SERVER]

    def _ready(self) -> bool:
        try:
            with self.channel():
                return True
        except (OSError, amqp.AMQPError):
            return False

    @contextlib.contextmanager
    def channel(self) -> Iterator[Any]:
        """A py-amqp channel."""
        connection = amqp.Connection(CONTROLLER_ADDRESS, _USER, _USER, read_timeout=30)
        try:
            with self.namespace.entered():
                connection.connect()
            yield connection.channel()
            connection.close()
        finally:
            connection.collect()

    def consumers(self, queue: str) -> int:
        with self.channel() as channel:
            try:
                return int(channel.queue_declare(queue, passive=True).consumer_count)
            except amqp.NotFound:
                return 0

    def control(self, *arguments: str) -> str:
        """Run rabbitmqctl."""
        program = Path(RABBITMQ_SERVER).with_name("rabbitmqctl")
        return run(*self.namespace.command(program, "--silent", *arguments), env=self.env)
