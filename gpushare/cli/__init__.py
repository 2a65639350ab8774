"""Arguments and display only. Internal."""
