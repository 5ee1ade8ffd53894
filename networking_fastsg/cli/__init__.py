"""The ``openstack`` client plugin. It runs without Neutron, so it imports nothing else of ours."""
