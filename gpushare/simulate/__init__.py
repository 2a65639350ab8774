"""Traces and their replay. Internal."""
