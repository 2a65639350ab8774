"""The node agent: device plugin, discovery, health and usage. Internal."""
