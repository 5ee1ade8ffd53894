"""Keeps the groups of a quarantine marked, and their lists of ports complete."""
