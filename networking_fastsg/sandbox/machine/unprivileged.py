"""Runs a service as `nobody`, who may start Neutron's privsep helper by sudo and nothing else.

`ip netns exec` gives each service its own mounts. All that differs from the machine is done
there: the sudoers file, and a way through the folders that only root may enter.
"""

import os
import pwd
import shlex
import shutil
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import networking_fastsg
from networking_fastsg.sandbox.errors import MissingRequirement

USER = "nobody"
ROOT_HELPER = "sudo --non-interactive"

_MOUNT = ("mount", "--no-mtab")
_SUDOERS = """\
Defaults !fqdn, !syslog, !use_pty, !pam_session, !pam_acct_mgmt
Defaults env_keep += "{variables}"
{user} ALL = (root) NOPASSWD: {helper} *
"""


def share(path: Path, mode: int) -> None:
    """Give the user's group these rights to something of the cloud's."""
    os.chown(path, -1, pwd.getpwnam(USER).pw_gid)
    path.chmod(mode)


def command(
    argv: Sequence[object], env: Mapping[str, str], folders: Iterable[Path], scratch: Path
) -> Sequence[object]:
    """Returns a command line that sees only `folders` of the cloud's, and its own `scratch`."""
    if not shutil.which("sudo"):
        raise MissingRequirement("the sandbox is missing system packages (apt-get install sudo)")
    sudoers, stage = scratch / "sudoers", scratch / "stage"
    stage.mkdir(parents=True, exist_ok=True)
    helper = Path(sys.executable).with_name("privsep-helper")
    sudoers.write_text(_SUDOERS.format(variables=" ".join(env), user=USER, helper=helper))
    sudoers.chmod(0o440)

    steps: list[Sequence[object]] = [("cd", "/"), (*_MOUNT, "--bind", sudoers, "/etc/sudoers")]
    behind = _behind_closed_folders([*_code(env), *folders])
    # The folder that holds the stage is covered last.
    for closed in sorted(behind, key=stage.is_relative_to):
        steps += _cover(closed, behind[closed], stage)
    user = pwd.getpwnam(USER)
    become = ("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups")
    steps.append(("exec", *become, *argv))
    return ["sh", "-ec", "\n".join(shlex.join(map(str, step)) for step in steps)]


def _code(env: Mapping[str, str]) -> list[Path]:
    """Returns the paths of the interpreter, its packages, and this package's checkout."""
    checkout = Path(networking_fastsg.__file__).parent.parent
    added = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    return [checkout, *map(Path, [sys.base_prefix, sys.prefix, *added])]


def _behind_closed_folders(paths: Iterable[Path]) -> dict[Path, set[Path]]:
    """Returns the paths that the user cannot reach, by the outermost folder that is in the way."""
    behind: dict[Path, set[Path]] = {}
    for path in {path.resolve() for path in paths if path.exists()}:
        closed = [folder for folder in (path, *path.parents) if _is_closed(folder)]
        if closed:
            wanted = path.iterdir() if path in closed else [path]
            behind.setdefault(closed[-1], set()).update(wanted)
    return behind


def _is_closed(folder: Path) -> bool:
    status = folder.stat()
    shared = status.st_gid == pwd.getpwnam(USER).pw_gid
    return not status.st_mode & (stat.S_IXGRP if shared else stat.S_IXOTH)


def _cover(closed: Path, paths: Iterable[Path], stage: Path) -> list[Sequence[object]]:
    """Put an open folder that holds only `paths` in the place of the closed one."""
    steps: list[Sequence[object]] = [(*_MOUNT, "-t", "tmpfs", "-o", "mode=755", "tmpfs", stage)]
    # Inner paths go first, so that their mount points are made in the tmpfs and nowhere else.
    for path in sorted(paths, reverse=True):
        copy = stage / path.relative_to(closed)
        mount_point = ("-d", copy) if path.is_dir() else ("-D", os.devnull, copy)
        steps += [("install", *mount_point), (*_MOUNT, "--rbind", path, copy)]
    return [*steps, (*_MOUNT, "--move", stage, closed)]
