"""Loads the flows of the groups that this host's ports need, in bounded steps."""
