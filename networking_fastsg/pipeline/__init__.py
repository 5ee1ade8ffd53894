"""The agent's core, which turns sets and ports into ordered flow changes. It does no I/O."""
