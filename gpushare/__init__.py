"""Share GPUs and RDMA NICs between Kubernetes pods.

The public contract is the commands, annotations, resources and chart values in the docs.
Of the Python package, only the names in ``__all__`` are public.
"""

__version__ = "0.3.0"
__all__ = ["__version__"]
