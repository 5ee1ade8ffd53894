"""The agent sets networks up again only in the iteration that saw the switch restart."""

from unittest import mock

from neutron_lib.plugins.ml2 import ovs_constants

from networking_fastsg.agent.compat.hooks.recovery import Recovery


def test_a_port_that_is_treated_later_or_fails_still_has_its_network_set_up():
    provisioned, failing = [], {"slow"}

    def treat(devices, provisioning_needed, re_added):
        provisioned.append(provisioning_needed)
        return [], set(), [], failing & set(devices)

    agent = mock.Mock(treat_devices_added_or_updated=treat)
    agent.check_ovs_status.return_value = ovs_constants.OVS_RESTARTED
    agent.int_br.get_vif_port_set.return_value = {"quick", "slow"}
    agent.int_br.of_tables = ()
    Recovery(agent, mock.Mock(), mock.Mock())

    agent.check_ovs_status()
    agent.treat_devices_added_or_updated({"quick", "slow"}, False, set())
    agent.treat_devices_added_or_updated({"quick"}, False, set())
    failing.clear()
    for _ in range(2):
        agent.treat_devices_added_or_updated({"slow"}, False, set())
    assert provisioned == [True, False, True, False]
