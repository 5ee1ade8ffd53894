"""The entries of the one set that says which provider groups apply to ports by themselves."""

import collections
import hashlib
from collections.abc import Iterable

from networking_fastsg.model.ids import folded
from networking_fastsg.model.sets import SetKind

SCOPES = SetKind.SCOPES.of("all")


def cloud_entry(group_id: str) -> str:
    return f"{group_id} cloud"


def project_entry(group_id: str, project_id: str) -> str:
    return f"{group_id} {_label('project', project_id)}"


def exempt_entry(group_id: str, project_id: str) -> str:
    return f"{group_id} {_label('exempt', project_id)}"


def spellings(project_id: str) -> set[str]:
    """Agents of RPC 1.0 compare a project's id as it is typed, so that form is published too."""
    return {project_id, folded(project_id)}


def _label(kind: str, project_id: str) -> str:
    # A project id may be any text, while an entry is short and compared without case.
    return f"{kind} {hashlib.blake2b(project_id.encode(), digest_size=16).hexdigest()}"


class Scopes:
    def __init__(self, entries: Iterable[str]) -> None:
        self._groups: dict[str, set[str]] = collections.defaultdict(set)
        for entry in entries:
            group_id, _, label = entry.partition(" ")
            self._groups[label].add(group_id)

    def groups_for(self, project_id: str) -> set[str]:
        own, exempt = (
            {
                group
                for it in spellings(project_id)
                for group in self._groups.get(_label(kind, it), ())
            }
            for kind in ("project", "exempt")
        )
        return (self._groups["cloud"] | own) - exempt
