"""Volcano's extender verbs, and the webhook that grants when Volcano binds."""
