"""Lists the hosts, in pages as Neutron's own collections."""

from typing import Any

from networking_fastsg.server.api import policies
from networking_fastsg.server.api.routes import parameters
from networking_fastsg.server.compat.rest import api_common, policy
from networking_fastsg.server.diagnosis import host_list

_COLLECTION = "security_group_hosts"
_MOST_ROWS = 2**31


def listing(request: Any) -> dict[str, Any]:
    policy.enforce(request.context, policies.GET_HOSTS, {})
    given = parameters.every(request, ("host", "limit", "marker", "page_reverse"))
    limit, marker = api_common.get_limit_and_marker(request)
    backwards = api_common.get_page_reverse(request)
    page = host_list.Page(limit and min(limit, _MOST_ROWS), marker, backwards)
    states = [state._asdict() for state in host_list.read(page, given.get("host", ()))]
    reply = {_COLLECTION: [parameters.with_fields(request, state) for state in states]}
    if links := api_common.get_pagination_links(request, states, limit, marker, backwards, "host"):
        reply[f"{_COLLECTION}_links"] = links
    return reply
