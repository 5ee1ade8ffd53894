"""Says by name what an apply would add, change and remove."""

from collections.abc import Iterator, Mapping
from typing import Any

from networking_fastsg.client.policy import writing
from networking_fastsg.client.policy.model import AddressList, Group, Policy
from networking_fastsg.client.policy.writing import Writer

_MOST_ADDRESSES = 50


def lines(old: Policy, new: Policy, project_names: Mapping[str, str]) -> Iterator[str]:
    both = Policy(old.groups | new.groups, old.lists | new.lists, old.others | new.others)
    writer = Writer(both, project_names)
    for it in sorted(both.lists.values(), key=lambda it: it.name):
        had, has = old.lists.get(it.ref), new.lists.get(it.ref)
        if had != has:
            yield f"{_sign(had, has)} address group {it.name}"
            yield from (f"    {line}" for line in _of_list(writer, had, has))
    for group in writer.in_order(both.groups.values()):
        before, after = old.groups.get(group.ref), new.groups.get(group.ref)
        if before != after:
            owner = writer.settings(group).get("project")
            yield f"{_sign(before, after)} group {group.name}" + (f" of {owner}" if owner else "")
            yield from (f"    {line}" for line in _of_group(writer, before, after))


def _sign(before: object, after: object) -> str:
    return "~" if before and after else "+" if after else "-"


def _of_list(writer: Writer, had: AddressList | None, has: AddressList | None) -> Iterator[str]:
    before, after = ({"feed": False} | writer.address_list(it) if it else None for it in (had, has))
    yield from _of_fields(before, after, skipped=("addresses",))
    old, new = ((it and it.addresses) or frozenset() for it in (had, has))
    for sign, addresses in (("+", new - old), ("-", old - new)):
        yield from (f"{sign} {it}" for it in writing.sorted_addresses(addresses)[:_MOST_ADDRESSES])
        if len(addresses) > _MOST_ADDRESSES:
            yield f"{sign} and {len(addresses) - _MOST_ADDRESSES} more"


def _of_group(writer: Writer, before: Group | None, after: Group | None) -> Iterator[str]:
    had, has = (writer.settings(it) if it else None for it in (before, after))
    if had and has:
        had, has = {"stateful": True} | had, {"stateful": True} | has
    yield from _of_fields(had, has, skipped=("name", "project", "exempt_projects"))
    for sign, own, other in (("+", after, before), ("-", before, after)):
        if own:
            exempt = own.exempt.difference(other.exempt if other else ())
            yield from sorted(f"{sign} exempt project {writer.project(it)}" for it in exempt)
            rules = set(own.rules).difference(other.rules if other else ())
            yield from (f"{sign} {writing.dumped(it).strip()}" for it in writer.rules(own, rules))


def _of_fields(
    before: Mapping[str, Any] | None, after: Mapping[str, Any] | None, skipped: tuple[str, ...]
) -> Iterator[str]:
    for key in {**(after or {}), **(before or {})}:
        values = [_shown(it.get(key)) for it in (before, after) if it is not None]
        if key not in skipped and len(set(values)) == len(values):
            yield f"{key}: {' -> '.join(values)}"


def _shown(value: object) -> str:
    if value is None:
        return "(none)"
    return str(value).lower() if isinstance(value, bool) else str(value)
