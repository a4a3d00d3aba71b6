description: The default beside tuned PPO, on ads whose sales come 12 to 60 steps late.
env: hca/Ads-v0
steps: 90_000
seed: 1
seeds: 2
variants:
  default: {}
  tuned-ppo: {credit: gae, lambda_: 1, entropy_coeff: 0.003, train_batch_size_per_learner: 1024}
