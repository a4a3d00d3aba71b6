"""Checks `hca diagnose` and `hca explain` on generated logs whose answers are known."""
