"""Runs a program as root through Neutron's privsep helper, which every deployment allows."""

from neutron.agent.linux import utils
from neutron_lib import exceptions


class ProgramError(Exception):
    """The text of this error is one line for the operator."""


def run(*command: str) -> str:
    try:
        output = utils.execute(
            list(command),
            run_as_root=True,
            privsep_exec=True,
            log_fail_as_error=False,
        )
    except exceptions.ProcessExecutionError as error:
        said = " ".join(str(error).rpartition("Stderr:")[2].split())
        raise ProgramError(said or f"{command[0]} has failed") from None
    except OSError as error:
        raise ProgramError(f"cannot run {command[0]}: {error}") from None
    return str(output)
