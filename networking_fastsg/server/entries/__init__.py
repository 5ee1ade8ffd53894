"""Reads Neutron's tables as the entries of sets, and stores the published ones."""
