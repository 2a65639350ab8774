"""A running container's ask for more GPU memory."""
