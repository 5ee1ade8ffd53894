"""Stores, checks and shows what we add to a security group."""
