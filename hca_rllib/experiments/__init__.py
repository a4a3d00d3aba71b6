"""Run storage: run folders, checkpoints and logs. Imports no Ray."""
