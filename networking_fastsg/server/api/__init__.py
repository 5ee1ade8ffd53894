"""What the REST API adds to Neutron's: a group's class, scope and status, guards and limits.

Keep this file free of imports. Neutron loads ``policies`` wherever the package is installed,
enabled or not, and importing our models joins our tables to its queries.
"""
