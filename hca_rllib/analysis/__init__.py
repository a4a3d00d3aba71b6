"""Exact solutions, the papers' figures, statistics and drawing."""
