"""A real local cluster with simulated GPUs. Internal."""
