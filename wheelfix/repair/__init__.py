"""Planning and applying repairs."""
