"""Fast, ordered security groups for Neutron ML2/OVS."""
