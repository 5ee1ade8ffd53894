"""The ports of this host: their states, their groups and their own flows."""
