description: A cued first choice pays 50 noisy steps later.
env: hca/DelayedEffect-v0
env_config: {length: 50, noise: 2, cued: true}
steps: 50_000
