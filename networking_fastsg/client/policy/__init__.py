"""The provider's policy as one file: reading, exporting, comparing and applying it."""
