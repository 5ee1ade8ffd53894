"""Writes flows to the switch, reads them back, and repairs what differs."""
