"""Adds fastsg's checks to ``neutron-status upgrade check``.

The checks also work before fastsg is enabled or its tables exist, to plan a roll-out.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from oslo_upgradecheck.upgradecheck import Code, Result

from networking_fastsg.server.upgrade_checks import (
    agents,
    budget,
    configuration,
    contents,
    flooding,
    priorities,
)

_MOST_NAMED = 20


class Checks:
    def get_checks(self) -> list[tuple[str, Callable[[Any], Result]]]:
        checks = (
            ("server configuration", configuration.of_server, Code.FAILURE),
            # A server's files may name a firewall driver that only some agent's files complete.
            ("agent configuration", configuration.of_agent, Code.WARNING),
            ("shortcuts", configuration.unused_shortcuts, Code.WARNING),
            ("rules that cannot be enforced", contents.unenforceable_rules, Code.WARNING),
            ("stateless groups", contents.stateless_groups, Code.WARNING),
            ("shared addresses without VRRP", flooding.ports_without_vrrp, Code.WARNING),
            ("denies of path MTU discovery", priorities.denying_errors, Code.WARNING),
            ("limits", contents.past_limits, Code.WARNING),
            ("flow budget", budget.past_budget, Code.WARNING),
            ("agents on a stock driver", agents.on_stock_driver, Code.WARNING),
            ("ports that only claim a network: owner", priorities.false_owners, Code.WARNING),
            ("groups that a roll-back would lose", priorities.lost_by_a_roll_back, Code.WARNING),
        )
        return [
            (f"fastsg: {title}", functools.partial(_judge, find, code))
            for title, find, code in checks
        ]


def _judge(find: Callable[[], Iterable[str]], code: Code, _checker: Any) -> Result:
    found = list(find())
    if not found:
        return Result(Code.SUCCESS)
    rest = f"; and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
    return Result(code, "; ".join(found[:_MOST_NAMED]) + rest)
