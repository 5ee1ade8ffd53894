"""The files to copy into Horizon's ``local/enabled/``."""
