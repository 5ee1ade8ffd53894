"""The flows that keep a quarantined or closed port from exchanging frames that need no rule."""
