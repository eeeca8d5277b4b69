"""The command line: arguments, exit status and output."""
