"""Writes ads.csv: 1,500 campaigns of random bids on hca/Ads-v0, as an ad server might log them."""

import gymnasium
import numpy as np
import pandas as pd

import hca_envs  # noqa: F401  (registers the task)

CAMPAIGNS, AUCTIONS = 1500, 168
AUDIENCES = np.array(["passer-by", "browser", "returning", "full basket"])
BIDS = np.array(["none", "low", "high"])

envs = gymnasium.make_vec("hca/Ads-v0", CAMPAIGNS)
observations, _ = envs.reset(seed=0)
generator = np.random.default_rng(1)
tables = []
for step in range(AUCTIONS):
    actions = generator.integers(len(BIDS), size=CAMPAIGNS)
    table = {
        "episode": range(CAMPAIGNS),
        "step": step,
        "audience": AUDIENCES[observations[:, :4].argmax(1)],
        "price": observations[:, 4].round(2),
        "action": BIDS[actions],
    }
    observations, rewards, *_ = envs.step(actions)
    tables.append(pd.DataFrame(table | {"reward": rewards.round(2)}))
pd.concat(tables).sort_values(["episode", "step"]).to_csv("ads.csv", index=False)
