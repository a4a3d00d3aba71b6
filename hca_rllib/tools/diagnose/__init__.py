"""Measures how much an env's rewards say about its actions."""
