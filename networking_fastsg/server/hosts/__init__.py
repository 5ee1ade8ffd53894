"""Records which sets each host follows, and which changes it has yet to confirm."""
