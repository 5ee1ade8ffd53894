"""Holds every name of Neutron's that the server side wraps, or that is not in neutron-lib.

Keep this file free of imports, for the reason that ``server/api/__init__.py`` gives.
"""
