"""Lets Neutron's security-group logging recognise packets that a remote rule allowed."""

from typing import Any

from neutron.agent.linux.openvswitch_firewall import firewall as stock

from networking_fastsg.pipeline.flows import group_lookup


def use_our_tags() -> None:
    """The logging driver matches reg7 against the rule's conjunction id plus one."""

    def get_conj_id(_map: Any, sg_id: str, remote_id: str, direction: str, ethertype: str) -> int:
        return group_lookup.log_tag(sg_id, remote_id) - 1

    stock.ConjIdMap.get_conj_id = get_conj_id
