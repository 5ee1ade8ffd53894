"""API extension descriptors. Neutron finds each by its file name."""
