description: The paper's Delayed effect with a 3-step bootstrap, which leaves the baseline at chance.
env: hca/DelayedEffect-v0
gamma: 1
lambda_: 1
n_step: 3
rank_by: success_rate
variants:
  # Tiny batches that the critic and the classifier follow closely: see docs/estimators.md.
  hindsight:
    credit: state
    steps: 6_000
    num_envs_per_env_runner: 4
    rollout_fragment_length: 7
    num_epochs: 20
    clip_param: 0.05
    lr: 0.001
    hindsight_lr: 0.01
    hindsight_replay: 28
    target_kl: null
    entropy_coeff: 0.01
  # With those settings the baseline drifts to the wrong action, so it keeps the defaults.
  baseline:
    credit: gae
    steps: 50_000
