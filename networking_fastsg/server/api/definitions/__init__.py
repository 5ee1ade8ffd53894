"""The attributes that we add to the API, as neutron-lib API definitions."""
