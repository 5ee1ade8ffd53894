"""Our refusals. The base class sets the HTTP status, and the name is the reply's ``type``."""

from neutron_lib import exceptions


class ProviderGroupProtected(exceptions.NotAuthorized):
    message = "Only an admin may %(action)s: %(reason)s."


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


class SecurityGroupLimitExceeded(exceptions.Conflict):
    message = "%(subject)s would have %(count)d %(things)s; the limit is %(limit)d."


def require_within(subject: str, count: int, things: str, limit: int) -> None:
    if count > limit:
        raise SecurityGroupLimitExceeded(subject=subject, count=count, things=things, limit=limit)
