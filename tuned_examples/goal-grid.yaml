description: Cross a grid for one sparse reward.
env: hca/GoalGrid-v0
steps: 50_000
