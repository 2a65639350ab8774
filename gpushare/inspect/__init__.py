"""Views of one cluster: status, top, explain, doctor. Internal."""
