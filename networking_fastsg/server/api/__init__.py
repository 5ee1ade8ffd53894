"""What the REST API adds to Neutron's: the class of a group, its protections and the limits.

Keep this file free of imports. Neutron loads ``policies`` wherever the package is installed,
enabled or not, and importing our models joins our tables to its queries.
"""
