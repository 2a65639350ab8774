"""The kubelet's DRA plugin, which gives each container with a ticket what it was granted."""
