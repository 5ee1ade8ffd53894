"""The tags by which our templates add to Horizon's own pages."""
