"""Keeps one project from filling the host's connection table."""
