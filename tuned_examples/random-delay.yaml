description: A choice pays after a random delay.
env: hca/RandomDelay-v0
steps: 100_000
