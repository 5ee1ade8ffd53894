"""Database migrations, run by neutron-db-manage."""
