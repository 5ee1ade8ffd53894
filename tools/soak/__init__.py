"""The soak: seeded churn with random faults, judged against Neutron's tables."""
