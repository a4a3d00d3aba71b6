description: Three choices must all be right.
env: hca/Combination-v0
steps: 150_000
