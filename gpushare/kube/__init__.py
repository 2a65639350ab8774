"""The API server: requests, watches, the leader's lease, events, certificates. Internal."""
