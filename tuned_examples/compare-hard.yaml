description: gated beside tuned PPO where credit is hard.
gamma: 1
seed: 1
seeds: 10
rank_by: success_rate
variants:
  delayed-effect-50-gated: &delayed-effect-50
    env: hca/DelayedEffect-v0
    env_config: {length: 50, noise: 2, cued: true}
    steps: 150_000
  delayed-effect-50-ppo: {<<: *delayed-effect-50, credit: gae, lambda_: 1, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  delayed-effect-200-gated: &delayed-effect-200
    env: hca/DelayedEffect-v0
    env_config: {length: 200, noise: 2, cued: true}
    steps: 400_000
  delayed-effect-200-ppo: {<<: *delayed-effect-200, credit: gae, lambda_: 1, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  key-to-door-53-gated: &key-to-door-53
    env: hca/KeyToDoor-v0
    env_config: {length: 53}
    steps: 300_000
  key-to-door-53-ppo: {<<: *key-to-door-53, credit: gae, lambda_: 0.7, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  key-to-door-103-gated: &key-to-door-103
    env: hca/KeyToDoor-v0
    env_config: {length: 103}
    steps: 500_000
  key-to-door-103-ppo: {<<: *key-to-door-103, credit: gae, lambda_: 0.7, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  random-delay-gated: &random-delay
    env: hca/RandomDelay-v0
    steps: 250_000
  random-delay-ppo: {<<: *random-delay, credit: gae, lambda_: 1, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  mid-payout-gated: &mid-payout
    env: hca/MidPayout-v0
    steps: 200_000
  mid-payout-ppo: {<<: *mid-payout, credit: gae, lambda_: 1, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  marked-payout-gated: &marked-payout
    env: hca/MarkedPayout-v0
    steps: 300_000
  marked-payout-ppo: {<<: *marked-payout, credit: gae, lambda_: 1, lr: 0.01, entropy_coeff: 0.003, target_kl: null}
  combination-gated: &combination
    env: hca/Combination-v0
    steps: 300_000
  combination-ppo: {<<: *combination, credit: gae, lambda_: 1, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  delayed-cost-gated: &delayed-cost
    env: hca/DelayedCost-v0
    steps: 200_000
  delayed-cost-ppo: {<<: *delayed-cost, credit: gae, lambda_: 1, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  continuous-delayed-effect-gated: &continuous-delayed-effect
    env: hca/ContinuousDelayedEffect-v0
    steps: 200_000
  continuous-delayed-effect-ppo: {<<: *continuous-delayed-effect, credit: gae, lambda_: 1, lr: 0.001, entropy_coeff: 0.003, target_kl: null}
