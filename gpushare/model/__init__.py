"""Sizes, requests, inventories, grants and policy: data and parsing, no I/O. Internal."""
