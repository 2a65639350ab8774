"""The kubelet's messages, generated from proto/ by proto/generate.sh."""
