"""Finds what a file's names stand for in a cloud, and so what that cloud should become.

A tenant can give its own objects any name. So a name alone finds only what is the provider's.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from networking_fastsg.client import api
from networking_fastsg.client.policy import checks, stored, writing
from networking_fastsg.client.policy.model import (
    AddressList,
    FileError,
    Group,
    OtherGroup,
    Policy,
    is_temporary,
)
from networking_fastsg.model.ids import folded


class Request(NamedTuple):
    file: Policy
    prune: bool
    own_project: str
    # This takes a project's name or id, and returns its id.
    project_id: Callable[[str], str]


def old_and_new(network: Any, request: Request) -> tuple[Policy, Policy]:
    """Returns the cloud's policy as it is and as it should be. It changes nothing."""
    old = stored.read(network)
    new = _Matcher(network, request, old).wanted()
    checks.require_possible(old, new)
    return old, new


class _Matcher:
    """It also adds to `old` what only the changes make worth reading."""

    def __init__(self, network: Any, request: Request, old: Policy) -> None:
        self._network, self._request, self._old = network, request, old
        # A project that has been deleted may still be named, by its id.
        self._stored_projects = writing.project_ids(old)
        self._refs = {"": ""}

    def wanted(self) -> Policy:
        file, old, new = self._request.file, self._old, Policy()
        own = list(self._own_lists())
        old.lists |= {it.ref: it for it in own if is_temporary(it)}
        matched = {it.ref: it for it in (self._list(it, own) for it in file.lists.values())}
        new.lists = {ref: it for ref, it in old.lists.items() if not is_temporary(it)} | matched
        for group in file.groups.values():
            self._match_group(group)
        for ref, other in file.others.items():
            self._refs[ref], new.others[self._refs[ref]] = self._other_group(other)
        if not self._request.prune:
            new.groups = {ref: it for ref, it in old.groups.items() if not is_temporary(it)}
        new.groups |= {self._refs[ref]: self._group(it) for ref, it in file.groups.items()}
        new.others = old.others | new.others
        self._note_attachments(new)
        return new

    def _own_lists(self) -> Iterator[AddressList]:
        query = {"project_id": self._request.own_project, "fields": stored.LIST_FIELDS}
        return map(stored.address_list, api.listing(self._network, "address_groups", **query))

    def _project(self, name_or_id: str, line: int) -> str:
        if not name_or_id or name_or_id in self._stored_projects:
            return name_or_id
        try:
            return self._request.project_id(name_or_id)
        except api.Error as error:
            raise FileError(line, str(error).rstrip(".")) from None

    def _list(self, written: AddressList, own: list[AddressList]) -> AddressList:
        found = [it for it in self._old.lists.values() if it.name == written.name]
        found = found or [it for it in own if it.name == written.name]
        if len(found) > 1:
            ids = " and ".join(it.ref for it in found)
            raise FileError(written.line, f"the address groups {ids} both have this name")
        ref = self._refs[written.ref] = found[0].ref if found else written.ref
        for it in found:
            if written.addresses is not None:
                it = dataclasses.replace(it, addresses=stored.addresses(self._network, ref))
            has_others = it.addresses != written.addresses and self._has_other_users(ref)
            self._old.lists[ref] = dataclasses.replace(it, has_other_users=has_others)
            written = dataclasses.replace(written, has_other_users=has_others)
        return dataclasses.replace(written, ref=ref)

    def _has_other_users(self, list_id: str) -> bool:
        naming = api.groups_naming(self._network, list_id)
        return not naming <= self._old.groups.keys()

    def _match_group(self, written: Group) -> None:
        project = folded(self._project(written.project, written.line))
        found = [
            it.ref
            for it in self._old.groups.values()
            if it.name == written.name and project in ("", folded(it.project))
        ]
        if len(found) > 1:
            cause = f"the groups {' and '.join(found)} both have this name. Add the key project"
            raise FileError(written.line, f"{cause}, or rename one")
        if found and found[0] in self._refs.values():
            raise FileError(written.line, f"the group {written.name!r} is in the file twice")
        self._refs[written.ref] = found[0] if found else written.ref

    def _other_group(self, other: OtherGroup) -> tuple[str, OtherGroup]:
        project = self._project(other.project, other.line)
        whose = {"project_id": project} if project else {"provider_class": "provider"}
        fields = ["id", "name", "project_id"]
        found = list(api.groups(self._network, name=other.name, fields=fields, **whose))
        if len(found := [it for it in found if it["name"] == other.name]) != 1:
            count = "several groups have" if found else "no group has"
            where = f"in the project {other.project!r}" if project else "among the provider's"
            hint = "" if project else ". Add group_project"
            raise FileError(other.line, f"{count} the name {other.name!r} {where}{hint}")
        return found[0]["id"], other._replace(project=found[0]["project_id"])

    def _group(self, written: Group) -> Group:
        refs, line = self._refs, written.line
        had = self._old.groups.get(refs[written.ref])
        owner = self._project(written.project, line) or self._request.own_project
        return dataclasses.replace(
            written,
            ref=refs[written.ref],
            project=had.project if had else owner,
            ports=had.ports if had else (),
            exempt=frozenset(self._project(it, line) for it in written.exempt),
            rules={
                rule._replace(address_group=refs[rule.address_group], group=refs[rule.group]): it
                for rule, it in written.rules.items()
            },
        )

    def _note_attachments(self, new: Policy) -> None:
        old = self._old
        if (old.groups, old.lists) == (new.groups, new.lists):
            return
        for ref, group in list(old.groups.items()):
            query = {"security_groups": ref, "fields": "id", "limit": 1}
            if group.rank.is_plain and api.get(self._network, "/ports", **query)["ports"]:
                for groups in (old.groups, new.groups):
                    if ref in groups:
                        groups[ref] = dataclasses.replace(groups[ref], is_attached=True)
