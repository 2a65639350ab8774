"""The ledger, fit, scoring, quotas, pools and preemption: decisions, no I/O. Internal."""
