"""What runs inside the OVS agent."""
