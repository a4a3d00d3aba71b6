description: A clear cost against a larger gain that is buried in noise.
env: hca/Investment-v0
steps: 60000
