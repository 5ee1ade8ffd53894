"""Wrappers around the OVS agent's own methods, which tie the firewall to its loop."""
