"""``fastsg-ctl``, the tool on a compute host. It imports nothing of Neutron, to start quickly."""
