description: 1 now or 1.3 later, with the choice hidden in between.
env: hca/NearOrFar-v0
steps: 30_000
