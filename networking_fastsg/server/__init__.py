"""What runs inside the Neutron server processes."""
