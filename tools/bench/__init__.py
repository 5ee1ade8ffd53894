"""The benchmark: fastsg beside stock Neutron and OVN, on one machine and in one scenario."""
