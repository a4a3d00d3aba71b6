description: gated beside tuned PPO on bsuite's umbrellas and chain. Needs the benchmarks extra.
gamma: 1
seed: 1
seeds: 10
variants:
  umbrella-length-10-gated: &umbrella-length-10
    env: bsuite/umbrella_length-v0
    env_config: {chain_length: 10, n_distractor: 20}
    steps: 100_000
  umbrella-length-10-ppo: {<<: *umbrella-length-10, credit: gae, lambda_: 0.95, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  umbrella-length-25-gated: &umbrella-length-25
    env: bsuite/umbrella_length-v0
    env_config: {chain_length: 25, n_distractor: 20}
    steps: 250_000
  umbrella-length-25-ppo: {<<: *umbrella-length-25, credit: gae, lambda_: 0.7, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  umbrella-distract-40-gated: &umbrella-distract-40
    env: bsuite/umbrella_distract-v0
    env_config: {n_distractor: 40}
    steps: 200_000
  umbrella-distract-40-ppo: {<<: *umbrella-distract-40, credit: gae, lambda_: 0.7, lr: 0.003, entropy_coeff: 0.003, target_kl: null}
  discounting-chain-0-gated: &discounting-chain-0
    env: bsuite/discounting_chain-v0
    env_config: {mapping_seed: 0}
    steps: 100_000
  discounting-chain-0-ppo: {<<: *discounting-chain-0, credit: gae, lambda_: 1, lr: 0.01, entropy_coeff: 0.003, target_kl: null}
  discounting-chain-1-gated: &discounting-chain-1
    env: bsuite/discounting_chain-v0
    env_config: {mapping_seed: 1}
    steps: 100_000
  discounting-chain-1-ppo: {<<: *discounting-chain-1, credit: gae, lambda_: 1, lr: 0.01, entropy_coeff: 0.003, target_kl: null}
  discounting-chain-2-gated: &discounting-chain-2
    env: bsuite/discounting_chain-v0
    env_config: {mapping_seed: 2}
    steps: 100_000
  discounting-chain-2-ppo: {<<: *discounting-chain-2, credit: gae, lambda_: 1, lr: 0.01, entropy_coeff: 0.003, target_kl: null}
  discounting-chain-3-gated: &discounting-chain-3
    env: bsuite/discounting_chain-v0
    env_config: {mapping_seed: 3}
    steps: 100_000
  discounting-chain-3-ppo: {<<: *discounting-chain-3, credit: gae, lambda_: 1, lr: 0.01, entropy_coeff: 0.003, target_kl: null}
  discounting-chain-4-gated: &discounting-chain-4
    env: bsuite/discounting_chain-v0
    env_config: {mapping_seed: 4}
    steps: 100_000
  discounting-chain-4-ppo: {<<: *discounting-chain-4, credit: gae, lambda_: 1, lr: 0.01, entropy_coeff: 0.003, target_kl: null}
