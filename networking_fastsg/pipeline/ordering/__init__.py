"""Narrow first: which changes must wait until the switch has confirmed others."""
