"""The flows that hold a packet against a port's groups, and the map of tables and registers."""
