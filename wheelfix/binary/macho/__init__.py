"""Mach-O, thin and fat: reading, editing load commands and ad hoc signing."""
