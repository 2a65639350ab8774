"""Many clusters: room and jobs. Internal."""
