description: A wrong choice costs later.
env: hca/DelayedCost-v0
steps: 100_000
