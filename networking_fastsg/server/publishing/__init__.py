"""Takes a change in Neutron's tables to every host that follows it, as an update."""
