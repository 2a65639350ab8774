"""The server: extenders, webhooks and binding. Internal."""
