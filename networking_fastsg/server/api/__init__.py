"""Our additions to Neutron's REST API: provider attributes, guards, limits and diagnosis.

Keep this file free of imports. Neutron loads ``policies`` wherever the package is installed,
enabled or not, and importing our models joins our tables to its queries.
"""
