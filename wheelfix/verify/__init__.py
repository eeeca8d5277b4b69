"""The checks of the release gate."""
