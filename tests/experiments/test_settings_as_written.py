"""Settings in the forms that people type, and users' data on its way to the env."""

import datetime
import enum
import json
import math
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import experiment_for, load_experiment
from hca_rllib.experiment_files.keys import _OTHER_NAMES
from hca_rllib.experiment_files.limits import LARGEST
from hca_rllib.experiment_files.schema import RUN_KEYS, checked_settings
from hca_rllib.experiments.lossless import as_text, from_json, require_saved, to_json


@pytest.fixture
def load(tmp_path):
    def load(lines, *assignments, head="env: CartPole-v1\n", **flags):
        (tmp_path / "e.yaml").write_text(f"{head}{lines}\n")
        trials = load_experiment(str(tmp_path / "e.yaml"), assignments, **flags).trials
        return [trial.config for trial in trials]

    return load


def spelt(key, meant, *texts):
    return [(key, text, meant) for text in texts]


@pytest.mark.parametrize(
    ("key", "text", "meant"),
    [
        *spelt("steps", 100_000, "100000.0", "'100000'", '"1e5"', "!!float 1e5", "1.0e+5"),
        *spelt("steps", 100_000, "100,000", "100 000", "100k", "0.1M", "'100_000'"),
        *spelt("lr", 3e-4, "'3e-4'", "3E-4", ".0003"),
        *spelt("lr", [[0.0, 3e-4], [1e6, 0.0]], "[[0, '3e-4'], ['1e6', 0]]"),
        *spelt("grad_clip", None, "None", "none", "NONE", "'None'", "~", "null", ""),
        *spelt("credit", "gae", "ppo", "PPO", "GAE"),
        *spelt("credit", "gated", "GATED", "' Gated'"),
        *spelt("credit", "Mine:Credit", "Mine:Credit"),
        *spelt("recurrent", True, "yes", "YES", "True", "'true'", "on", "1"),
        *spelt("env_config", {}, "", "None", "{}"),
        *spelt("wrappers", [], "", "[]"),
        *spelt("wrappers", ["my:Wrapper"], "my:Wrapper"),
        *spelt("fcnet_hiddens", [256, 256], "256,256", "(256, 256)", "[256 256]", "['256', 256.0]"),
        *spelt("fcnet_hiddens", [32], "32", "(32,)"),
        *spelt("rollout_fragment_length", "auto", "Auto"),
        *spelt("reward_delay", 30, "'30'", "30.0"),
        *spelt("reward_delay", "end", "END"),
        *spelt("reward_delay", [30, 90], "[30, 90]", "30-90", "30..90", "30,90", "(30, 90)"),
        *spelt("reward_delay", [30, 90], "30 to 90", "[30-90]", "{min: 30, max: 90}", "30–90"),
        *spelt("reward_delay", {"every": 20}, "{every: 20}", "{every:20}", "every 20", "every=20"),
        *spelt("reward_delay", {"every": 20}, "every:20", "{Every: '2e1'}", "{every=20}"),
    ],
)
def test_a_value_means_the_same_however_it_is_typed(load, key, text, meant):
    for (config,) in (load(f"{key}: {text}"), load("", f"{key}={text}")):
        assert repr(config[key]) == repr(meant)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("gamma: 0,99", "not the text '0,99'. Write decimals with a point"),
        ("reward_scale: 1,500", "Write decimals with a point"),
        ("reward_delay: 100,200", "may mean [100, 200] or 100200"),
        ("reward_delay: [90, 30]", "a range such as [30, 90]"),
        ("steps: 1.5", "steps must be a valid integer"),
        ("checkpoint_every_s: 5m", "not the text '5m'"),
        ("gamma: [0.9, 0.99]", "To try each of these values, write `grid: {gamma: [...]}`"),
        ("env_config: {pay: {0:1}}", "line 2: write 0:1 as a key, a colon, a space and a value"),
        ("env_config:\n\xa0\xa0size: 3", "no-break space"),
        ("lr:", "lr has no value"),
        ("lr: [[0, true]]", "lr must be a number"),
        ("env_config: {country: NO}", "Write false or 'NO'"),
        ("description: Test: first try", "If a value has a colon in it, put the value in quotes"),
        (r'env_config: {file: "C:\data"}', "single quotes"),
        ("env_config: {a: {{size}}}", "placeholder"),
        ("env_config: {a: !!int x}", "not valid YAML"),
        ("seeds: [1, 1]", "seeds has the same value twice"),
        ("seeds: [1, 2]\nseed: 3", "leave out `seed`"),
        ("---\nlr: 1", "several parts"),
        ("learning_rate: 1", "line 2: unknown key 'learning_rate'. Here that setting is 'lr'"),
        ("learning-rate: 1", "Here that setting is 'lr'"),
        ("n_steps: 1", "Here that setting is 'rollout_fragment_length'"),
        ("n_timesteps: 1", "Here that setting is 'steps'"),
        ("num_workers: 1", "Here that setting is 'num_env_runners'"),
        ("grid: {train_batch_size: [1]}", "Here that setting is 'train_batch_size_per_learner'"),
        ("lerning_rate: 1", "The nearest valid key is 'lr'"),
        ("banana: 1", "No setting has a name like it"),
        ("num_envs_per_env_runner: 1e8", "100,000,000, and the limit is 100,000"),
        ("num_envs_per_env_runner: 1e3\nnum_env_runners: 1e3", "on all runners is 1,000,000"),
        ("fcnet_hiddens: [1e9]", "line 2: fcnet_hiddens has the value 1,000,000,000"),
        ("fcnet_hiddens: [6e4, 6e4]", "weights in these layers is 3,600,000,000"),
    ],
)
def test_a_refusal_names_the_cause(load, lines, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(lines)


def test_hints_and_limits_name_real_settings():
    assert {*_OTHER_NAMES, *LARGEST} <= {*RUN_KEYS, "seeds", "samples"}


@pytest.mark.parametrize(
    "text",
    [
        "CartPole-v1:\n  n_timesteps: !!float 1e5\n  policy: MlpPolicy\n  learning_rate: lin_1",
        "a:\n  env: CartPole-v1\n  stop: {timesteps_total: 9}\n  config: {lr_schedule: []}",
    ],
)
def test_another_trainers_file_is_translated_key_by_key(load, text):
    with pytest.raises(UserError, match=r"(?s)Begin with `env: CartPole-v1`.*'steps'.*'lr'"):
        load(text, head="")


def test_seeds_may_be_listed(load):
    for configs in (load("seeds: [7, 0, 3]"), load("seeds: 5", seeds="7,0,3")):
        assert [config["seed"] for config in configs] == [7, 0, 3]
    assert [config["seed"] for config in load("", seeds="2-4")] == [2, 3, 4]
    assert [config["seed"] for config in load("seeds: [7, 0]", seed="4")] == [4]


DATA = """env_config:
  pay: {0: 0.0, 1: 1.0}
  weights: {BRK.B: 0.4, on: 0.6}
  levels: {0.5: low, true: high, ~: none}
  walls: {[0, 1]: stone}
  a: &a {x: 1}
  b: &b {x: 2, y: 2}
  both: {<<: [*a, *b], z: 3}
  budget: .inf
  rest: [1.0e+3, 1e3, '007', 2024-01-02, 12:30, 'no', no, none, !!python/tuple [1]]
"""
MEANT = {
    "pay": {0: 0.0, 1: 1.0},
    "weights": {"BRK.B": 0.4, "on": 0.6},
    "levels": {0.5: "low", True: "high", None: "none"},
    "walls": {(0, 1): "stone"},
    "a": {"x": 1},
    "b": {"x": 2, "y": 2},
    "both": {"x": 1, "y": 2, "z": 3},
    "budget": math.inf,
    "rest": [1000.0, 1000, "007", "2024-01-02", "12:30", "no", False, "none", (1,)],
}


def test_env_config_is_what_the_file_says(load):
    (config,) = load(DATA)
    assert as_text(config["env_config"]) == as_text(MEANT)
    assert config["env_config"] == MEANT


@pytest.mark.parametrize(
    ("flag", "changed"),
    [
        ("pay.1=5", {"pay": {0: 0.0, 1: 5}}),
        ("pay.2=5", {"pay": {0: 0.0, 1: 1.0, 2: 5}}),
        ("pay={7: 1}", {"pay": {7: 1}}),
        ("weights.BRK.B=1", {"weights": {"BRK.B": 1, "on": 0.6}}),
        ("a.'BF.B'=1", {"a": {"x": 1, "BF.B": 1}}),
        ("rest.0=-inf", {"rest": [-math.inf, *MEANT["rest"][1:]]}),
        ("colour=#ff0000", {"colour": "#ff0000"}),
        ("name=run #2", {"name": "run #2"}),
    ],
)
def test_a_flag_changes_only_what_it_names(load, flag, changed):
    assert load(DATA, f"env_config.{flag}")[0]["env_config"] == MEANT | changed


def test_a_sweep_gives_each_value_whole(load):
    sweep = (
        "grid: {env_config.pay: [{2: 1}, {'2': 1}]}\nvariants: {50: {env_config: {a: {b.c: 1}}}}"
    )
    assert [config["env_config"] for config in load(DATA + sweep)] == [
        MEANT | {"pay": pay, "a": {"b.c": 1}} for pay in ({2: 1}, {"2": 1})
    ]


def test_python_values_pass_the_same_validator():
    prices, given = np.arange(3), {"steps": 1e4, "lr": np.float32(0.5), "credit": "PPO"}
    values = {"env_config": {"prices": prices, "size": (1, 2)}, "seeds": range(1, 3)}
    first, second = (trial.config for trial in experiment_for(dict, values | given).trials)
    assert first["env"] is dict and first["env_config"]["prices"] is prices
    assert (first["env_config"]["size"], first["seed"], second["seed"]) == ((1, 2), 1, 2)
    assert checked_settings(given) == {"steps": 10_000, "lr": 0.5, "credit": "gae"}
    assert checked_settings(given).items() <= first.items()
    with pytest.raises(UserError, match="Here that setting is 'entropy_coeff'"):
        checked_settings({"ent_coef": 0})


def test_python_keywords_act_as_flags_do():
    typed = load_experiment("key-to-door", ["env_config.length=3", "credit=gae"], steps="5")
    passed = experiment_for(
        "key-to-door", {"env_config": {"length": 3}, "credit": "gae", "steps": 5}
    )
    assert (passed.name, passed.trials) == (typed.name, typed.trials)
    assert passed.stated == typed.stated == {"env", "env_config", "credit", "steps"}
    assert experiment_for(CartPoleEnv(), {"lr": 0.5}).name == "CartPoleEnv,lr=0.5"
    varied = experiment_for(dict, {"lr": 0.5, "variants": {"base": {}, "fast": {"lr": 1}}})
    assert [trial.config["lr"] for trial in varied.trials] == [0.5, 1]
    with pytest.raises(UserError, match=r"^gamma must be"):
        experiment_for("registered_with_tune", {"gamma": 2})


TAGS = st.sampled_from(["$keys", "$float", "$object"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | TAGS
KEYS = SCALARS.filter(lambda key: key == key) | st.tuples(st.integers(), st.text(max_size=1))
VALUES = st.recursive(
    SCALARS | st.dates() | st.binary(max_size=2),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


def stored(value):
    return from_json(json.loads(json.dumps(to_json(value), allow_nan=False)))


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(VALUES)
def test_any_plain_data_survives_standard_json(value):
    assert repr(stored(value)) == repr(value)


def test_arrays_paths_and_sets_survive_too():
    array = np.float32([[0.1, np.inf]])
    for value in (array, array[:0], Path("a/b"), {1, 2}, datetime.datetime(2024, 1, 2, 3)):
        assert repr(stored(value)) == repr(value)


def test_an_object_is_recognised_again_but_never_stood_in_for():
    level = enum.IntEnum("Level", "LOW").LOW
    for value in (level, threading.Lock(), math.sqrt, np.array([None])):
        assert to_json(stored(value)) == to_json(value)
        with pytest.raises(UserError, match=r"env_config\.a\.0 was a Python object"):
            require_saved(stored({"a": [value]}))
    assert to_json(np.array([None, 1])) == to_json(np.array([None, 1]))
    assert to_json(np.array([None, 1])) != to_json(np.array([None, 2]))
