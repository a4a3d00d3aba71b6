description: The default beside tuned PPO, on ads whose sales come 12 to 60 steps late.
env: hca/Ads-v0
steps: 90_000
seed: 1
seeds: 2
variants:
  default: {}
  tuned-ppo: {credit: gae, lambda_: 1, gamma: 0.999, lr: 0.001, entropy_coeff: 0.003}
