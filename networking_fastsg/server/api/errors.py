"""Defines our refusals. The base class sets the HTTP status, and the name is the ``type``."""

from neutron_lib import exceptions


class ProviderGroupProtected(exceptions.NotAuthorized):
    message = "Not allowed to %(action)s: %(reason)s. That takes %(needed)s."


class BadParameter(exceptions.BadRequest):
    message = "Invalid value for %(name)s: %(reason)s."


class DefaultGroupCannotBeProvider(exceptions.BadRequest):
    message = "Security group %(id)s is a project's default group and cannot be a provider group."


class ScopeNeedsProviderGroup(exceptions.BadRequest):
    message = "Only a provider group can have %(attribute)s: set provider_class to 'provider'."


class ScopedGroupInUse(exceptions.InUse):
    message = (
        "Security group %(id)s has provider_scope '%(scope)s' and cannot be %(change)s: "
        "set provider_scope to 'none' first."
    )


class ScopeNeedsFastsgAgents(exceptions.Conflict):
    message = (
        "The Open vSwitch agents on these hosts do not run fastsg and would ignore the scope: "
        "%(hosts)s. Convert them, or set [fastsg] allow_scope_with_stock_agents = true."
    )


class PriorityNeedsCurrentAgents(exceptions.Conflict):
    message = (
        "The Open vSwitch agents on these hosts would not enforce a priority or a list of ports: "
        "%(hosts)s. Give them fastsg, or set [fastsg] "
        "allow_scope_with_stock_agents = true."
    )


class ActionNeedsPriority(exceptions.BadRequest):
    message = "provider_action '%(action)s' needs a provider_priority."


class RuleCannotBlock(exceptions.BadRequest):
    message = "A group with provider_action '%(action)s' cannot have such a rule: %(reason)s."


class PriorityRuleNeedsProviderRemote(exceptions.Conflict):
    message = (
        "A rule of a group with a priority can name only a provider group as its remote group, "
        "and %(id)s is not one: a tenant could join or leave it."
    )


class GroupNamedByPriorityRule(exceptions.InUse):
    message = (
        "Security group %(id)s cannot be made a tenant group: rule %(rule)s, of a group with a "
        "priority, names it."
    )


class RankedGroupCannotBeAttached(exceptions.Conflict):
    message = (
        "Security group %(id)s has a priority or is in audit mode, and cannot be attached to a "
        "port: it applies by its provider_scope."
    )


class AttachedGroupCannotBeRanked(exceptions.InUse):
    message = (
        "Security group %(id)s is attached to port %(port)s, and cannot have a priority or be in "
        "audit mode: detach it first."
    )


class GroupCannotBeQuarantine(exceptions.BadRequest):
    message = (
        "provider_quarantine needs a provider_priority, the provider_action 'deny' or 'allow', "
        "and the provider_scope 'ports' or 'none'."
    )


class ServersNeedQuarantine(exceptions.BadRequest):
    message = "Only a group with provider_quarantine can have provider_servers."


class ServerStillQuarantined(exceptions.Conflict):
    message = (
        "Port %(port)s belongs to server %(server)s, which is quarantined: release the server."
    )


class SubportNotQuarantined(exceptions.Conflict):
    message = (
        "Port %(port)s cannot join the quarantined server %(server)s while its trunk has the "
        "subport %(subport)s, which is not quarantined."
    )


class LogWouldMissPorts(exceptions.Conflict):
    message = (
        "Security group %(group)s applies by its provider_scope, and a log finds only the ports "
        "that a group is attached to. Log a port, or see the group's traffic records."
    )


class GroupHasLog(exceptions.InUse):
    message = (
        "Security group %(group)s cannot have a provider_scope or a priority, since log %(log)s "
        "would miss the ports that it then applies to: delete the log first."
    )


class SecurityGroupLimitExceeded(exceptions.Conflict):
    message = "%(subject)s would have %(count)d %(things)s; the limit is %(limit)d."


def require_within(subject: str, count: int, things: str, limit: int) -> None:
    if count > limit:
        raise SecurityGroupLimitExceeded(subject=subject, count=count, things=things, limit=limit)
