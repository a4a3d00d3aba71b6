description: Bidding for ads whose sales come 12 to 60 steps late, in noise.
env: hca/Ads-v0
steps: 100_000
