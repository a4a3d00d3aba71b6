import csv

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

from hca_rllib.errors import UserError
from hca_rllib.logs import table
from hca_rllib.logs.csv_file import write_csv
from hca_rllib.logs.log import read_log
from hca_rllib.logs.sources import is_log
from hca_rllib.logs.table import Columns

ROWS = 60
FRAME = pd.DataFrame(
    {
        "episode": np.arange(ROWS) // 5,
        "step": np.arange(ROWS) % 5,
        "town": np.resize(["Köln", "New York"], ROWS),
        "price": np.arange(ROWS) * 100.25,
        "action": np.resize(["none", "low", "high"], ROWS),
        "reward": np.arange(ROWS) * 50.5 - 1500,
    }
)
CLEAN = FRAME.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8", **columns):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_log(tmp_path / "log.csv", Columns(**columns))

    return read_text


def assert_is_clean(log):
    clean = read_log(FRAME, Columns())
    assert log.rewards.tolist() == FRAME["reward"].tolist()
    assert log.ended.tolist() == (FRAME["step"] == 4).tolist()
    assert log.actions.values[:, 0].tolist() == [2, 1, 0] * 20
    assert log.features.values.shape == (ROWS, 1 + 5 + 2)
    assert torch.equal(log.features.values, clean.features.values)


def spelled(spell, **options):
    return FRAME.assign(**FRAME[["price", "reward"]].map(spell)).to_csv(index=False, **options)


SAME = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "letter case": "\n".join([HEADER.upper(), LINES[0].upper(), *LINES[1:]]),
    "a title": 'sep=,\n"Rewards, by action",,,,,\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n3,", "\n,,,,,\n\n  \n3,") + "\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "separators that end rows": "\n".join([HEADER, *(line + "," for line in LINES)]),
    "a saved index": FRAME.to_csv(),
    "other column and row orders": FRAME.iloc[::-1, ::-1].to_csv(index=False),
    "thousands": spelled("{:,}".format),
    "German thousands": spelled(lambda x: f"{x:,}".translate({44: ".", 46: ","}), sep=";"),
    "accounting": spelled(lambda x: f"(${-x:,})" if x < 0 else f"${x:,}"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_spreadsheets_file_reads_like_a_clean_one(read, form):
    assert_is_clean(read(SAME[form]))


def test_utf_16_with_a_mark_and_parquet_read_the_same(read, tmp_path):
    assert_is_clean(read(SAME["tabs"], "utf-16"))
    FRAME.to_parquet(tmp_path / "log.parquet")
    assert_is_clean(read_log(tmp_path / "log.parquet", Columns()))


def test_flags_name_order_and_drop_columns(read):
    when = pd.Timestamp("2025-01-31") + pd.to_timedelta(FRAME["step"], "D")
    frame = FRAME.rename(columns={"episode": "User ID", "reward": "Sales"}).assign(
        when=when, x=when
    )
    text = frame.sample(frac=1, random_state=0).to_csv(index=False)
    log = read(text, episode="user_id", reward="sales", order="when", drop=["when", "x"])
    assert_is_clean(log)
    assert log.table.rows["Sales"].iloc[log.places].astype(float).tolist() == log.rewards.tolist()


def test_vectors_in_cells_become_columns():
    vectors = list(np.random.default_rng(0).normal(size=(ROWS, 2)))
    log = read_log(FRAME.assign(action=vectors, town=vectors), Columns())
    assert log.actions.values.shape == (ROWS, 2) and not log.actions.is_discrete
    assert list(log.features.columns) == ["price", "step", "town[0]", "town[1]"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        (HEADER, "has no rows"),
        (CLEAN.replace("reward", "sales"), "no column 'reward'.*'sales'.*--reward"),
        (CLEAN.replace("price", "Reward"), "2 columns named 'reward'"),
        (CLEAN.replace("price", "earned"), "already has a column 'earned'"),
        ("Title\n\n" + CLEAN.replace("-1449.5", "#REF!"), "row 5, column 'reward': '#REF!'"),
        (CLEAN.replace("100.25", "soon", 1), "row 3, column 'price': 'soon' is not a number"),
        (CLEAN + "Total,,,,,12\n", "row 62, column 'action': an empty cell"),
        (CLEAN + "1,2,3,4,5,6,7\n", "more cells than its header"),
        (CLEAN + "1,2,3,4,5,6,7,8\n", "more cells than its header"),
        ('episode,action,reward\n1,a,"1,234"\n', "--decimal"),
        ("episode,action,reward,probability\n1,a,1,40\n", "'40' is no probability"),
    ],
    ids=range(12),
)
def test_bad_files_get_a_message_that_names_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_other_refusals(read, monkeypatch):
    with pytest.raises(UserError, match="not UTF-8"):
        read(CLEAN, "cp1252")
    with pytest.raises(UserError, match=r"row 2, column 'town'.*gives no order"):
        read(CLEAN, order="town")
    with pytest.raises(UserError, match="No such file"):
        read_log("missing.parquet", Columns())
    monkeypatch.setattr(table, "MAX_ROWS", ROWS - 1)
    with pytest.raises(UserError, match="The limits are 59 rows"):
        read(CLEAN)


def test_text_stays_text_in_a_written_file(read, tmp_path):
    log = read('episode;action;reward;=note\n007;=1+1;-1,5;"a;\rb"\n007;@x;+2;-2+3\n')
    write_csv(log.table.rows.assign(earned=-0.5), tmp_path / "out.csv", log.table, log.decimal)
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file, delimiter=";")) == [
            ["episode", "action", "reward", "'=note", "earned"],
            ["007", "'=1+1", "-1,5", "a;\rb", "-0,5"],
            ["007", "'@x", "+2", "'-2+3", "-0,5"],
        ]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_by_id_folder_or_object(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    box = gymnasium.spaces.Box(-9, 9, (2,))
    seen = {"place": np.arange(8, dtype=np.float32).reshape(4, 2)}
    ends = [False, False, True]
    episodes = [
        EpisodeBuffer(i, None, None, seen, [1, 0, 1], [0, i, 5], ends, ends) for i in (0, 1)
    ]
    dataset = minari.create_dataset_from_buffers(
        "shop/random-v0",
        episodes,
        observation_space=gymnasium.spaces.Dict(place=box),
        action_space=gymnasium.spaces.Discrete(2),
    )
    for source in ("shop/random-v0", tmp_path / "shop/random-v0", dataset):
        log = read_log(source, Columns())
        assert is_log(source) and log.rewards.tolist() == [0, 0, 5, 0, 1, 5]
        assert log.ended.tolist() == ends * 2 and log.actions.values[:, 0].tolist() == [1, 0, 1] * 2
        assert log.table.rows["observation[place][1]"].tolist() == [1, 3, 5] * 2
    assert not is_log("shop/other-v0")
