"""Answers running pods that ask for more GPU memory."""
