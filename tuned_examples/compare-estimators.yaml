description: All estimators at their defaults, where credit is hard.
steps: 60_000
gamma: 1
seed: 1
seeds: 10
rank_by: success_rate
grid:
  credit: [gated, gae, state, reward, return]
variants:
  delayed-effect-50:
    env: hca/DelayedEffect-v0
    env_config: {length: 50, noise: 2, cued: true}
  delayed-effect-200:
    env: hca/DelayedEffect-v0
    env_config: {length: 200, noise: 2, cued: true}
  key-to-door-53:
    env: hca/KeyToDoor-v0
    env_config: {length: 53}
  key-to-door-103:
    env: hca/KeyToDoor-v0
    env_config: {length: 103}
  random-delay:
    env: hca/RandomDelay-v0
  mid-payout:
    env: hca/MidPayout-v0
  marked-payout:
    env: hca/MarkedPayout-v0
  combination:
    env: hca/Combination-v0
  delayed-cost:
    env: hca/DelayedCost-v0
