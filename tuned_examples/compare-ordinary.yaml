description: gated beside default PPO on ordinary control. Needs box2d-py and minigrid.
gamma: 0.99
seed: 1
seeds: 10
grid:
  credit: [gated, gae]
variants:
  cartpole:
    env: CartPole-v1
    steps: 50_000
  acrobot:
    env: Acrobot-v1
    steps: 80_000
  lunar-lander:
    env: LunarLander-v3
    steps: 150_000
  minigrid-empty-random-6x6:
    env: MiniGrid-Empty-Random-6x6-v0
    wrappers: ["minigrid.wrappers:ImgObsWrapper"]
    steps: 25_000
  minigrid-door-key-5x5:
    env: MiniGrid-DoorKey-5x5-v0
    wrappers: ["minigrid.wrappers:ImgObsWrapper"]
    steps: 40_000
