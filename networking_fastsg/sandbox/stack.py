"""The real parts that a cloud stands on: what `--profile` and `--datapath` choose."""

import enum
import os
from dataclasses import dataclass, replace
from typing import Self

from networking_fastsg.sandbox.errors import SandboxError

# The choice goes by the environment, so that it reaches every cloud of a test run or a benchmark.
PROFILE_VARIABLE = "FASTSG_PROFILE"
DATAPATH_VARIABLE = "FASTSG_DATAPATH"


class Profile(enum.StrEnum):
    PLAIN = "plain"
    PRODUCTION = "production"


class Datapath(enum.StrEnum):
    USERSPACE = "userspace"
    KERNEL = "kernel"


@dataclass(frozen=True)
class Stack:
    # The database is three MariaDB nodes behind a balancer.
    galera: bool = False
    # The broker is three RabbitMQ nodes, with quorum queues.
    broker_cluster: bool = False
    servers: int = 1
    keystone: bool = False
    unprivileged_agents: bool = False
    datapath: Datapath = Datapath.USERSPACE

    @classmethod
    def production(cls) -> Self:
        return cls(
            galera=True, broker_cluster=True, servers=2, keystone=True, unprivileged_agents=True
        )

    @classmethod
    def chosen(cls) -> Self:
        try:
            profile = Profile(os.environ.get(PROFILE_VARIABLE, Profile.PLAIN))
            datapath = Datapath(os.environ.get(DATAPATH_VARIABLE, Datapath.USERSPACE))
        except ValueError as error:
            raise SandboxError(str(error)) from None
        stack = cls.production() if profile == Profile.PRODUCTION else cls()
        return replace(stack, datapath=datapath)
