"""The flows that the switch should hold, those that it has confirmed, and those found in it."""
