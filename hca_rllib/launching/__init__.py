"""Starts runs and sweeps, here or on a cluster."""
