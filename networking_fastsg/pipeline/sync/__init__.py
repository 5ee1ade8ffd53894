"""The host's copy of the server's sets, and when to ask the server for what."""
