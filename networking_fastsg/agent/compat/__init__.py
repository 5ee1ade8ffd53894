"""Every use of a private Neutron name."""
