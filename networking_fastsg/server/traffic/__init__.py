"""Gathers what hosts know of traffic: their records on request, and the rules in use as told."""
