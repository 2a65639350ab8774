"""The scheduler's part in the handover by DRA tickets."""
