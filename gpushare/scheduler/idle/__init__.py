"""Idle reclaim: warns pods that run nothing on their GPUs, and evicts them for pods that wait."""
