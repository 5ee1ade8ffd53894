"""Works out why a packet passes a port or is dropped there. Host and server both use it."""
