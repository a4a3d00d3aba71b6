"""Evaluation, diagnosis, explanation and reports: the tools that users run on envs and runs."""
