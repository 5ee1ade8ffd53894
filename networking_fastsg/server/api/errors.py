"""Our refusals. The base class sets the HTTP status, and the name is the reply's ``type``."""

from neutron_lib import exceptions


class ProviderGroupProtected(exceptions.NotAuthorized):
    message = "Only an admin may %(action)s: %(reason)s."


class DefaultGroupCannotBeProvider(exceptions.Conflict):
    message = "Security group %(id)s is a project's default group and cannot be a provider group."


class SecurityGroupLimitExceeded(exceptions.Conflict):
    message = "%(subject)s would have %(count)d %(things)s; the limit is %(limit)d."
