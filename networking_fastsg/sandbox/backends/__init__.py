"""The database and the message broker, single or clustered."""
