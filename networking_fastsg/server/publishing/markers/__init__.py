"""The markers of changes that wait to be published, and the order in which they are taken."""
