description: A task drawn from a seed. Change `task` for another.
env: hca/Generated-v0
env_config: {task: 2}
steps: 40000
