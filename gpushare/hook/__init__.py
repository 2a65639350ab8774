"""The hook's files as Python sees them; inject and run. Internal."""
