description: HalfCheetah with its whole reward paid at the end. Needs the mujoco extra.
env: HalfCheetah-v5
reward_delay: end
steps: 300_000
