"""What the tests need of a cloud beyond the sandbox's own classes."""
