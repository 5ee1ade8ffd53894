"""Reads from the switch what it dropped and audited, and which rules matched, off the main loop."""
