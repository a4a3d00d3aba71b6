description: A real-valued first action pays at the end.
env: hca/ContinuousDelayedEffect-v0
steps: 100_000
