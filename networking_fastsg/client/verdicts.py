"""Asks for the verdict at each end of a connection, and puts the answers into words."""

import functools
import ipaddress
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from openstack import exceptions as sdk_exceptions

from networking_fastsg.client import api, far_end
from networking_fastsg.client.far_end import Address, Resource

_EGRESS, _INGRESS = "egress", "ingress"
_WORD = re.compile(r"[\w-]+")


class _End(NamedTuple):
    address: Address
    port: Resource | None


class Question(NamedTuple):
    # Each end is a port's name or id, or an address.
    source: str
    destination: str
    protocol: str
    dst_port: str | None = None
    src_port: str | None = None
    icmp_type: str | None = None
    icmp_code: str | None = None
    ethertype: str | None = None


def ask(network: Any, question: Question) -> tuple[list[dict[str, Any]], str]:
    """Returns the verdicts, those of the named ports first, and a line on an end with none."""
    return _judge(network, question, *_ends(network, question))


def in_order(answers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Puts the sender's verdict first."""
    return sorted(answers, key=lambda it: it["direction"] != _EGRESS)


def obstacle(answers: list[dict[str, Any]]) -> str:
    """Says what keeps the connection from being known to pass, if anything does."""
    causes: dict[str, Callable[[dict[str, Any]], bool]] = {
        "Dropped at the {direction} of {port_id}.": lambda it: it["verdict"] == "dropped",
        "The rules allow it, but the host of {port_id} drops it.": lambda it: (
            it["host"].get("verdict") == "dropped"
        ),
        "There is no verdict for the {direction} of {port_id}.": lambda it: (
            it["verdict"] != "allowed"
        ),
    }
    found = (text.format_map(it) for text, holds in causes.items() for it in answers if holds(it))
    return next(found, "")


def _ends(network: Any, question: Question) -> tuple[_End, _End]:
    found = [_addresses_of(network, it) for it in (question.source, question.destination)]
    if not any(port for _, port in found):
        raise api.Error("At least one of the two ends must be a port.")
    for version in [int(question.ethertype[-1])] if question.ethertype else [4, 6]:
        source, destination = (
            next((_End(it, port) for it in addresses if it.version == version), None)
            for addresses, port in found
        )
        if source and destination:
            return source, destination
    wanted = question.ethertype or "the same IP version"
    raise api.Error(f"The two ends do not both have an address of {wanted}.")


def _addresses_of(network: Any, text: str) -> tuple[list[Address], Resource | None]:
    try:
        return [ipaddress.ip_address(text)], None
    except ValueError:
        port = api.find_port(network, text)
    return [ipaddress.ip_address(it["ip_address"]) for it in port["fixed_ips"]], port


def _judge(
    network: Any, question: Question, source: _End, destination: _End
) -> tuple[list[dict[str, Any]], str]:
    way, back, near, far = _EGRESS, _INGRESS, source, destination
    if not source.port:
        way, back, near, far = _INGRESS, _EGRESS, destination, source
    if far.port or not near.port:
        return [
            _ask(network, question, way, near, far),
            _ask(network, question, back, far, near),
        ], ""
    why = ""
    try:
        far = far._replace(port=far_end.port_at(network, far.address, near.port, near.address))
    except far_end.NotFoundError as error:
        why = str(error)
    answers = [_ask(network, question, way, near, far)]
    if far.port:
        try:
            answers.append(_ask(network, question, back, far, near))
        except sdk_exceptions.NotFoundException:
            why = "its port is another project's"
    line = f"The far end was NOT CHECKED, and may drop it at its {back}. {far.address}: {why}."
    return answers, why and line


def _ask(network: Any, question: Question, direction: str, own: _End, peer: _End) -> dict[str, Any]:
    # Between two subnets there may be a router, which puts its own MAC on the packet.
    subnets = {it.port and far_end.subnet_of(it.port, it.address) for it in (own, peer)}
    reply = api.get(
        network,
        "/security-group-verdict",
        port_id=own.port and own.port["id"],
        direction=direction,
        address=str(own.address),
        peer=str(peer.address),
        peer_mac=peer.port["mac_address"] if peer.port and len(subnets) == 1 else None,
        protocol=question.protocol,
        port=question.dst_port,
        source_port=question.src_port,
        icmp_type=question.icmp_type,
        icmp_code=question.icmp_code,
    )
    return dict(reply["security_group_verdict"])


def with_names(answer: dict[str, Any], text: str) -> str:
    """Puts each group's name before its id, in a text of this answer."""
    names = answer.get("security_group_names", {})
    return _WORD.sub(lambda it: f'"{names[it[0]]}" ({it[0]})' if names.get(it[0]) else it[0], text)


def describe(answer: dict[str, Any]) -> Iterator[str]:
    named = functools.partial(with_names, answer)

    def in_words(rule: dict[str, Any]) -> str:
        description = f' "{rule["description"]}"' if rule.get("description") else ""
        rest = named("of {group_kind} group {security_group_id}: {text}".format_map(rule))
        return f"rule {rule['id']}{description} {rest}"

    yield "Port {port_id}, {direction}: {packet}".format_map(answer)
    if answer["verdict"] != "undecided" and (unknown := answer.get("unknown")):
        yield from (f"  NOT KNOWN: {it}" for it in unknown)
        yield f"  Apart from that, {answer['verdict']}: {named(answer['text'])}"
    else:
        yield f"  {answer['verdict'].upper()}: {named(answer['text'])}"
    for rule in answer["rules"]:
        yield f"    {in_words(rule)}"
        if rule.get("member"):
            yield "      through {member} ({member_address})".format_map(rule)
    for rule in answer["near_misses"]:
        yield f"    nearest, with another {' and '.join(rule['differs_in'])}: {in_words(rule)}"
    yield from (f"    {named(note)}" for note in answer["notes"])
    host = answer["host"]
    name = f"Host {host['name']}" if host.get("name") else "Its host"
    if host["answer"] == "silent":
        yield f"  Not confirmed. {host['cause']}."
    elif host["answer"] != "same":
        yield f"  {name} DIFFERS: {host['verdict']} ({host['reason']})."
    elif host["reason"] == answer["reason"]:
        yield f"  {name} gives the same answer."
    else:
        yield f"  {name} gives the same answer, for another reason ({host['reason']})."
