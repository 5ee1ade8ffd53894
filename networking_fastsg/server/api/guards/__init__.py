"""Refuses requests that would get round a provider group, or pass a limit."""
