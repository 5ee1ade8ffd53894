"""The agent's side of the RPC interface."""
