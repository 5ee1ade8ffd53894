"""Plain typed values shared by server and agent. No Neutron import."""
