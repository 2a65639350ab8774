"""Mutation and validation of pods, workloads and policy. Internal."""
