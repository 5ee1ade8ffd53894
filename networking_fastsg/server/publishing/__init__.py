"""From a change in Neutron's tables to an update at every host that follows it."""
