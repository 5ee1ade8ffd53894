"""The code that runs inside Neutron's server processes."""
