"""Decides which changes must wait until the switch has confirmed others: narrow first."""
