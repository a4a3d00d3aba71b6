import re
from pathlib import Path

import pytest

from hca_rllib.errors import UserError
from hca_rllib.experiment_files.experiment import load_experiment
from hca_rllib.experiment_files.naming import folder_name
from hca_rllib.experiment_files.yaml_input import merged, parse_overrides

DOCS = Path(__file__).parents[2] / "docs"
CLEAN = "# Café\nenv: hca/DelayedEffect-v0\nenv_config:\n  length: 50\nlr: 0.0003\nsteps: 1000000\n"


@pytest.fixture
def load(tmp_path):
    def load(content, *assignments, name="experiment.yaml", **flags):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_experiment(str(path), assignments, **flags)

    return load


def only_config(experiment):
    (trial,) = experiment.trials
    return trial.config


@pytest.mark.parametrize("steps", ["1e6", "1_000_000", "1.0E+6", "1000000"])
def test_numbers_mean_the_same_in_a_file_and_on_the_command_line(load, steps):
    configs = [
        only_config(load(f"env: CartPole-v1\nlr: 3e-4\nsteps: {steps}\n")),
        only_config(load_experiment("CartPole-v1", ["lr=3e-4", f"steps={steps}"])),
        only_config(load_experiment("CartPole-v1", ["lr=3e-4"], steps=steps)),
    ]
    for config in configs:
        assert (config["lr"], config["steps"], type(config["steps"])) == (0.0003, 10**6, int)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n" + CLEAN.rstrip(),
        CLEAN.replace("env_config:\n  length", "env_config.length"),
    ],
)
def test_a_file_as_people_save_it_equals_a_clean_one(load, content):
    assert only_config(load(content, name="délai long.yaml")) == only_config(load(CLEAN))


def test_accents_stay_in_the_default_name(load):
    assert load(CLEAN, name="délai.yaml").name == "délai"


def test_set_reaches_the_env_and_keeps_its_other_knobs(load):
    config = only_config(load(CLEAN, "env_config.noise=2", "env_config.cued=no"))
    assert config["env_config"] == {"length": 50, "noise": 2, "cued": False}


def test_overrides_reach_any_depth_and_keep_their_neighbours():
    flags = ["a.b={c: 1, d: 2}", "a.b.c=1e3", "a.day=2024-01-02", "a.e='no'"]
    overrides = merged({}, parse_overrides(flags))
    assert overrides == {"a": {"b": {"c": 1000, "d": 2}, "day": "2024-01-02", "e": "no"}}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("lamda: 0.9", "line 2: unknown key 'lamda'. The nearest valid key is 'lambda_'"),
        ("lr: 1\nlr: 2", "line 3: 'lr' is repeated"),
        ("grid:\n  gama: [1]", "line 3: unknown key 'gama'. The nearest valid key is 'gamma'"),
        ("variants:\n  a:\n    crdit: gae", "line 4: unknown key 'crdit'"),
        (
            "asha:\n  grace: 5",
            "line 3: unknown key 'grace'. The nearest valid key is 'grace_steps'",
        ),
        ("seed: 1\ngamma: 1.5", "line 3: gamma must be from 0 to 1"),
        ("grid:\n  gamma: [0.9, 2]", "line 3: gamma must be from 0 to 1"),
        ("lr: .nan", "line 2: lr must be a finite number"),
        ("steps: true", "line 2: steps must be a number"),
        ("steps: 1,5", "line 2: steps must be a valid integer, not the text '1,5'"),
        ("grid:\n  lr: 0.1", "line 3: grid.lr must be a list"),
        ("grid:\n  seed: [0, 1]", "line 3: to run several seeds, write `seeds: N`"),
        ("grid:\n  lr: [0.1, 1e-1]", "line 3: grid.lr has the same value twice"),
        ("grid:\n  env_config.mode: [1, '1']", "line 3: grid.env_config.mode has two values"),
        ("asha: {grace_steps: 5}", "line 2: asha needs several settings"),
        ("env_config:\n\tlength: 3", "line 3: not valid YAML"),
        ("lr: !!python/object/apply:os.getpid []", "line 2: not valid YAML"),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_line(load, lines, message):
    with pytest.raises(UserError, match=re.escape(f"experiment.yaml, {message}")):
        load(f"env: CartPole-v1\n{lines}\n")


def test_a_mistake_in_a_flag_names_the_flag(load):
    with pytest.raises(UserError, match=r"^--set gamma=2: gamma must be"):
        load(CLEAN + "gamma: 0.5", "gamma=2")
    with pytest.raises(UserError, match=r"^--steps many: steps must be"):
        load(CLEAN, steps="many")
    with pytest.raises(UserError, match="write key=value"):
        load(CLEAN, "lr")


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must hold `key: value` lines"),
        ("lr: 0.1", "no env is named"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (CLEAN + "#" * 300_000, "over 256,000 bytes"),
        (ALIASES, "over 100,000 values"),
        ("a: &a [*a]", "nested too deeply"),
        (CLEAN + "seeds: 1e9", "1,000,000,000 trials, and the limit is 10,000"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_an_unusable_file_is_refused(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


def test_a_misspelt_example_gets_the_nearest_name():
    with pytest.raises(UserError, match="Did you mean 'demo'"):
        load_experiment("demoo")


def test_trials_are_named_by_what_differs(load):
    experiment = load(
        CLEAN
        + "seed: 5\nseeds: 2\ngrid: {env_config.length: [3, 9]}\n"
        + "variants: {ours: {credit: state}, ppo: {credit: gae, lambda_: 1}}"
    )
    by_name = {trial.name: trial.config for trial in experiment.trials}
    assert list(by_name) == [
        f"{variant},length={length},seed={seed}"
        for variant in ("ours", "ppo")
        for length in (3, 9)
        for seed in (5, 6)
    ]
    config = by_name["ppo,length=9,seed=6"]
    assert [config[key] for key in ("credit", "lambda_", "env_config", "seed")] == [
        *("gae", 1, {"length": 9}, 6)
    ]


def test_random_search_repeats_its_draws_and_gives_each_all_the_seeds(load):
    text = CLEAN + "seeds: 2\nsamples: 200\nsearch: {lr: {loguniform: [1e-6, 1e-2]}}"
    rates = [trial.config["lr"] for trial in load(text).trials]
    assert rates == [trial.config["lr"] for trial in load(text).trials]
    assert rates[::2] == rates[1::2]
    assert min(rates) >= 1e-6 and max(rates) <= 1e-2
    assert 0.4 < sum(rate < 1e-4 for rate in rates) / len(rates) < 0.6


def test_a_flag_fixes_a_setting_that_the_file_varies(load):
    trials = load(CLEAN + "grid: {credit: [gae, gated], gamma: [0.9, 1]}", credit="state").trials
    assert [(t.config["credit"], t.config["gamma"]) for t in trials] == [
        ("state", 0.9),
        ("state", 1),
    ]


def test_the_default_folder_tells_experiments_apart_but_not_their_lengths():
    assert load_experiment("CartPole-v1", steps="5").name == "CartPole-v1"
    assert load_experiment("CartPole-v1", seeds="3").name == "CartPole-v1-sweep"
    assert load_experiment("my:hca/A-v0", ["env_config.n=3"], seed="1").name == "A-v0,n=3,seed=1"


def test_names_are_single_safe_and_distinct_folders():
    texts = ["../up", "..", "a/b", "a:b", "a b", "-rf", "x" * 999, "x" * 1000, "é" * 300]
    names = [folder_name(text) for text in texts]
    assert len(set(names)) == len(texts)
    for name in names:
        assert re.fullmatch(r"\w[\w.-]*", name) and len(name.encode()) < 255


def test_the_manual_gives_every_setting_with_its_true_default():
    manual = "\n\n".join(page.read_text() for page in DOCS.glob("*.md"))
    tables = re.findall(r"^\| Key \| Default \| Meaning \|$.*?\n\n", manual, re.M | re.S)
    rows = re.findall(r"^\| `(\w+)` \| `(.+?)` \|", "".join(tables), re.M)
    documented = merged({"env": "CartPole-v1"}, parse_overrides(map("=".join, rows)))
    assert documented == only_config(load_experiment("CartPole-v1"))


@pytest.mark.parametrize(("page", "trials"), [("experiment-files.md", 1), ("sweeps.md", 48)])
def test_the_manuals_experiment_files_load(load, page, trials):
    text = re.search("```yaml\n(.*?)```", (DOCS / page).read_text(), re.S)[1]
    assert len(load(text).trials) == trials


def test_a_flag_may_shorten_a_variant_but_not_change_what_it_is(load):
    text = CLEAN + "variants: {ppo: {credit: gae, steps: 500}}"
    assert only_config(load(text, steps="7"))["steps"] == 7
    with pytest.raises(UserError, match="--credit state: the variant 'ppo' sets credit itself"):
        load(text, credit="state")
