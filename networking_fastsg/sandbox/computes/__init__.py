"""A compute host: its switch, its agents, its VMs and their packets."""
