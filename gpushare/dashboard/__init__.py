"""A live, read-only page of a cluster, served from the user's own machine."""
