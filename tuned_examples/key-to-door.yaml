description: A key at the first step opens a small treasure at the last, past distracting apples.
env: hca/KeyToDoor-v0
env_config: {length: 53}
steps: 150_000
