"""Default policies. They are the same under Neutron's old and new defaults."""

from neutron_lib import policy as neutron_policy
from oslo_policy import policy

MANAGE_PROVIDER_GROUP = "manage_provider_security_group"
GET_STATUS_HOSTS = "get_security_group_status:hosts"
GET_STATUSES = "get_security_group_statuses"
GET_PUBLISHER = "get_security_group_publisher"
GET_HOSTS = "get_security_group_hosts"
GET_VERDICT = "get_security_group_verdict"
GET_VERDICT_DETAILS = "get_security_group_verdict:details"
_SETTINGS = (
    "provider_scope",
    "provider_exempt_projects",
    "provider_action",
    "provider_priority",
    "provider_mode",
    "provider_ports",
    "provider_quarantine",
    "provider_servers",
)
_LISTS = ("ports", "servers")


def _admin_only(name: str, description: str, *operations: str) -> policy.DocumentedRuleDefault:
    return policy.DocumentedRuleDefault(
        name=name,
        check_str=neutron_policy.RULE_ADMIN_ONLY,
        description=description,
        operations=[
            {"method": method, "path": path} for method, path in map(str.split, operations)
        ],
        scope_types=["project"],
    )


def list_rules() -> list[policy.DocumentedRuleDefault]:
    return [
        _admin_only(
            "create_security_group:provider_class",
            "Create a provider security group",
            "POST /security-groups",
        ),
        _admin_only(
            "update_security_group:provider_class",
            "Set the ``provider_class`` of a security group",
            "PUT /security-groups/{id}",
        ),
        *(
            _admin_only(f"{action}_security_group:{name}", f"{verb} ``{name}``", operation)
            for name in _SETTINGS
            for action, verb, operation in (
                ("create", "Create a security group with", "POST /security-groups"),
                ("update", "Change a security group's", "PUT /security-groups/{id}"),
            )
        ),
        _admin_only(
            "get_security_group:provider_exempt_projects",
            "See which projects are exempt from a security group's scope",
            "GET /security-groups",
            "GET /security-groups/{id}",
        ),
        *(
            policy.DocumentedRuleDefault(
                name=f"update_security_group:provider_{things}_{verb.lower()}",
                check_str=f"rule:update_security_group:provider_{things}",
                description=f"{verb} some of a security group's ``provider_{things}``",
                operations=[{"method": "PUT", "path": "/security-groups/{id}"}],
                scope_types=["project"],
            )
            for things in _LISTS
            for verb in ("Add", "Remove")
        ),
        *(
            _admin_only(
                f"get_security_group:provider_{things}",
                f"See which {things} are in a security group's scope",
                "GET /security-groups",
                "GET /security-groups/{id}",
            )
            for things in _LISTS
        ),
        _admin_only(
            GET_STATUS_HOSTS,
            "See the names of hosts in a security group's status",
            "GET /security-groups/{id}/status",
        ),
        _admin_only(
            GET_PUBLISHER,
            "See how far the publishing of security-group changes lags",
            "GET /security-group-publisher",
        ),
        _admin_only(GET_STATUSES, "Ask for many statuses at once", "GET /security-group-statuses"),
        _admin_only(GET_HOSTS, "List the hosts' firewalls", "GET /security-group-hosts"),
        policy.DocumentedRuleDefault(
            name=GET_VERDICT,
            check_str=f"{neutron_policy.RULE_ADMIN_ONLY} or project_id:%(project_id)s",
            description="Ask about a port: for a verdict, its traffic, its rules, or their status",
            operations=[
                {"method": "GET", "path": "/security-group-verdict"},
                {"method": "GET", "path": "/security-group-effective-rules"},
                {"method": "GET", "path": "/security-group-traffic"},
                {"method": "GET", "path": "/security-groups/{id}/status"},
            ],
            scope_types=["project"],
        ),
        _admin_only(
            GET_VERDICT_DETAILS,
            "See the host's name, members, audit groups and all rules in a verdict, and every "
            "project's traffic records",
            "GET /security-group-verdict",
            "GET /security-group-effective-rules",
            "GET /security-group-traffic",
        ),
        _admin_only(
            MANAGE_PROVIDER_GROUP,
            "Change a provider security group, or anything that its rules depend on. "
            "Checked in addition to the policy of the request itself.",
            "PUT /security-groups/{id}",
            "DELETE /security-groups/{id}",
            "POST /security-group-rules",
            "DELETE /security-group-rules/{id}",
            "PUT /address-groups/{id}/add_addresses",
            "PUT /address-groups/{id}/remove_addresses",
            "POST /rbac-policies",
            "PUT /rbac-policies/{id}",
            "DELETE /rbac-policies/{id}",
            "POST /ports",
            "PUT /ports/{id}",
            "DELETE /ports/{id}",
        ),
    ]
