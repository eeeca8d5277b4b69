"""Setting a project up: its recipe, its cibuildwheel settings and a workflow."""
