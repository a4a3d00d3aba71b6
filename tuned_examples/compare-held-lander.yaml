description: gated beside tuned PPO on LunarLander paid at the end. Needs box2d-py.
env: LunarLander-v3
reward_delay: end
steps: 150_000
seed: 1
seeds: 10
variants:
  gated: {}
  ppo: {credit: gae, lambda_: 1, gamma: 1, lr: 0.001, entropy_coeff: 0, train_batch_size_per_learner: 4096}
