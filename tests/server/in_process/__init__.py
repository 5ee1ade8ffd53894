"""Tests on Neutron's unit-test base classes, which change global state: run them on their own."""
