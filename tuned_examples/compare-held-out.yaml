description: gated beside tuned PPO on variants kept aside during development.
gamma: 1
seed: 1
seeds: 10
rank_by: success_rate
variants:
  delayed-effect-80-hidden-noise-3-gated: &delayed-effect-80-hidden-noise-3
    env: hca/DelayedEffect-v0
    env_config: {length: 80, noise: 3, cued: true, hidden: true}
    steps: 250_000
  delayed-effect-80-hidden-noise-3-ppo: {<<: *delayed-effect-80-hidden-noise-3, credit: gae, lambda_: 1, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  combination-of-4-gated: &combination-of-4
    env: hca/Combination-v0
    env_config: {decisions: 4, length: 48}
    steps: 300_000
  combination-of-4-ppo: {<<: *combination-of-4, credit: gae, lambda_: 1, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  marked-payout-130-gated: &marked-payout-130
    env: hca/MarkedPayout-v0
    env_config: {length: 130, noise: 0.7}
    steps: 400_000
  marked-payout-130-ppo: {<<: *marked-payout-130, credit: gae, lambda_: 1, lr: 0.01, entropy_coeff: 0.003, target_kl: null}
