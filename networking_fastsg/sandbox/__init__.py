"""A private cloud in network namespaces, for the demo, tests and benchmark."""
