"""Tells an operator why a packet passes, and how each host is doing."""
