"""Our tables. Neutron's own are never altered."""
