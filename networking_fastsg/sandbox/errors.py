"""What the sandbox raises."""


class SandboxError(Exception):
    """The sandbox could not do what was asked; the message is fit to show to a user."""


class MissingRequirement(SandboxError):
    """The machine lacks root, a program or a Python package."""


class WaitTimeout(SandboxError):
    """A condition did not come true in time."""


class ServiceExited(SandboxError):
    """A service left while it was expected to run."""


class ApiError(SandboxError):
    """Neutron refused a request."""

    def __init__(self, request: str, status: int, message: str) -> None:
        super().__init__(f"{request}: {status} {message}")
        self.status = status
        self.message = message
