"""The code that runs inside Neutron's OVS agent."""
