description: gated beside default PPO with continuous actions. Needs box2d-py.
seed: 1
seeds: 5
grid:
  credit: [gated, gae]
variants:
  pendulum:
    env: Pendulum-v1
    steps: 100_000
    gamma: 0.95
  continuous-lunar-lander:
    env: LunarLanderContinuous-v3
    steps: 120_000
    gamma: 0.99
