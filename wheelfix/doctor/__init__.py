"""Explaining installed files and error logs."""
