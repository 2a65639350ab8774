"""Who held and used the GPUs over a period, from Prometheus."""
