description: A choice pays in mid-episode, among larger noise.
env: hca/MidPayout-v0
steps: 100_000
