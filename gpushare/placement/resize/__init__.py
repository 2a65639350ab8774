"""Growing a running pod's grant on its own cards."""
