"""Shows a port's provider groups, and notes the changes that its host must confirm."""
