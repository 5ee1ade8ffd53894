"""The ``openstack`` client plugin.

It runs without Neutron, so of our code it imports only `client` and `model`.
"""
