"""Experiment files and flags, read into the trials that they describe."""
