"""Plain typed values that server and agent share. Nothing here imports Neutron."""
