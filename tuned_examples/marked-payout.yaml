description: Only the observation tells the payout from the noise.
env: hca/MarkedPayout-v0
steps: 150_000
