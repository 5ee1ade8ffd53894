"""What the server records of each host: the sets that it follows and the changes that it owes."""
