"""Our own read-only routes: status, verdicts, effective rules, traffic, and the list of hosts."""
