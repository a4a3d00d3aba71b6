import json

import pytest
import torch

from hca_rllib.errors import UserError
from hca_rllib.experiments.checkpoints import checkpoint_paths, save_checkpoint
from hca_rllib.experiments.locks import locked
from hca_rllib.experiments.run_folder import (
    LOCK_FILE,
    PROGRESS_FILE,
    RUN_FILE,
    create_run,
    find_runs,
    open_run,
)


@pytest.fixture
def run(tmp_path):
    return create_run(tmp_path / "run", {"env": "CartPole-v1", "lr": 0.5})


def save(run, steps, mean_return=None):
    tensors = {"weight": torch.full((50,), float(steps)), "count": torch.tensor(steps)}
    return save_checkpoint(run.checkpoint_folder, tensors, steps, mean_return=mean_return)


def test_the_latest_two_checkpoints_are_kept(run):
    for steps, mean_return in enumerate([None, 1, 9, 2, 4, 3], start=1):
        save(run, steps, mean_return)
    assert [int(path.stem[5:]) for path in checkpoint_paths(run.checkpoint_folder)] == [5, 6]
    assert run.checkpoint("best").tensors["count"] == 5
    assert run.checkpoint().tensors["count"] == 6


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: b"",
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data.replace(b'env_steps\\": 2', b'env_steps\\": 3'),
    ],
    ids=["cut", "empty", "one bit", "header"],
)
def test_a_damaged_checkpoint_falls_back_and_says_so(run, damage, caplog):
    save(run, 1)
    newest = save(run, 2)
    newest.write_bytes(damage(newest.read_bytes()))
    assert run.checkpoint().env_steps == 1
    assert f"{newest} is damaged" in caplog.text


def test_no_usable_checkpoint_is_an_error(run):
    with pytest.raises(UserError, match="no checkpoint yet"):
        run.checkpoint()
    save(run, 1).write_bytes(b"")
    with pytest.raises(UserError, match=r"Every checkpoint .* is damaged"):
        run.checkpoint()


def test_a_row_that_is_being_written_is_not_read(run):
    (run.path / PROGRESS_FILE).write_text('{"env_steps": 1}\n{"env_steps": 2')
    assert run.progress() == [{"env_steps": 1}]


def test_a_run_is_running_only_while_its_trainer_lives(run):
    assert run.status == "pending"
    with locked(run.path / LOCK_FILE, wait_s=0):
        run.set_status("running")
        assert run.status == "running"
    assert run.status == "interrupted"


def test_a_newer_format_is_refused(run):
    record = json.loads((run.path / RUN_FILE).read_text())
    (run.path / RUN_FILE).write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade hca-rllib"):
        open_run(run.path)


def test_a_folder_of_runs_is_searched_but_is_not_a_run(run, tmp_path):
    assert find_runs(tmp_path) == [run]
    with pytest.raises(UserError, match=f"Name one of them, such as {run.path}"):
        open_run(tmp_path)
    with pytest.raises(UserError, match="There is no run"):
        open_run(tmp_path / "missing")


def test_a_run_opens_from_a_storage_uri(run):
    save(run, 7)
    downloaded = open_run(run.path.as_uri())
    assert downloaded.path != run.path
    assert (downloaded.name, downloaded.settings.lr) == ("run", 0.5)
    assert downloaded.checkpoint().env_steps == 7
