"""Our own read-only routes: a group's status, a packet's verdict, and the list of hosts."""
