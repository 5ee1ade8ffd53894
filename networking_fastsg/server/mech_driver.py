"""The ML2 mechanism driver. It captures changes and binds no port."""

from typing import Any

from neutron_lib.plugins.ml2 import api

from networking_fastsg import options
from networking_fastsg.server import startup
from networking_fastsg.server.publishing import capture


class FastsgMechanismDriver(api.MechanismDriver):
    def initialize(self) -> None:
        startup.require_service_plugin()
        options.register()
        capture.register()

    def filter_hosts_with_segment_access(
        self, context: Any, segments: Any, candidate_hosts: Any, agent_getter: Any
    ) -> set[str]:
        # ML2 unites all drivers' answers, and stops filtering if any driver lacks this method.
        return set()
