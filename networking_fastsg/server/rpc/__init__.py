"""Answers the calls that agents make."""
