"""Object storage against moto's S3 on loopback, and locks that outlive their holders."""

import errno
import fcntl
import logging
import os
import secrets
import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from moto.server import create_backend_app
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from werkzeug.serving import make_server

from hca_rllib.errors import UserError
from hca_rllib.experiments import locks, storage
from hca_rllib.experiments.run_folder import open_run
from hca_rllib.experiments.storage import Store

COIN = ("train", "my_envs:Coin-v0", "--credit", "gae")


class S3:
    """A server that can stop listening, or answer each request with an error."""

    def __init__(self):
        self._app = create_backend_app("s3")
        self.port, self.error, self.on_request = 0, None, lambda path: None
        self.start()

    def __call__(self, environment, respond):
        self.on_request(environment["PATH_INFO"])
        if not self.error:
            return self._app(environment, respond)
        status, code = self.error
        environment["wsgi.input"].read(int(environment.get("CONTENT_LENGTH") or 0))
        respond(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode()]

    def start(self):
        self._server = make_server("127.0.0.1", self.port, self, threaded=True)
        self.port = self._server.port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def s3(monkeypatch, caplog):
    # With these, no client looks for credentials or a region anywhere else.
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(storage, "RETRY_S", 0.02)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server, bucket = S3(), f"runs-{secrets.token_hex(4)}"
    endpoint = f"127.0.0.1:{server.port}"
    build_opener(ProxyHandler({})).open(
        Request(f"http://{endpoint}/{bucket}", method="PUT")
    ).close()
    server.uri = f"s3://{bucket}/my-run?region=us-east-1&scheme=http&endpoint_override={endpoint}"
    yield server
    server.stop()


@pytest.fixture
def on_first_retry():
    """Calls back once our own retries begin, which is after pyarrow's have run out."""
    calls = []

    def notice(record):
        while calls:
            calls.pop()()
        return True

    storage.log.addFilter(notice)
    yield calls.append
    storage.log.removeFilter(notice)
    assert not calls


def test_a_run_outlasts_an_outage_resumes_and_shows_in_tensorboard(
    s3, hca, check_curve, on_first_retry, monkeypatch
):
    def fail_at_first_checkpoint(path):
        if "step-" in path:
            s3.error, s3.on_request = ("503 Service Unavailable", "SlowDown"), lambda path: None

    s3.on_request = fail_at_first_checkpoint
    on_first_retry(lambda: setattr(s3, "error", None))
    command = (*COIN, "--out", s3.uri, "--set", "checkpoint_every_s=0", "--steps")
    assert hca(*command, 2048)[0] == 0
    status, output = hca(*command, 4096)
    assert status == 0 and "Resuming" in output
    run = open_run(s3.uri)
    assert (run.status, run.checkpoint().env_steps) == ("finished", 4096)
    check_curve(run)

    _, variable, _, _, logdir = shlex.split(Store.at(s3.uri).tensorboard_command)
    monkeypatch.setenv(*variable.split("="))
    curve = EventAccumulator(logdir).Reload().Scalars("entropy")
    assert [event.step for event in curve] == [row["env_steps"] for row in run.progress()]


def test_a_server_that_is_gone_is_waited_for_up_to_a_limit(s3, on_first_retry, monkeypatch):
    store = Store.at(s3.uri)
    store.put("a", b"before")
    s3.stop()
    on_first_retry(s3.start)
    store.put("a", b"during")
    assert store.get("a") == b"during" and store.get("b") is None
    monkeypatch.setattr(storage, "OUTAGE_S", 0)
    s3.stop()
    with pytest.raises(UserError, match="Cannot use the storage at s3://"):
        store.get("a")
    s3.start()


def test_a_refusal_is_not_waited_out(s3, hca, caplog):
    status, output = hca(*COIN, "--out", s3.uri.replace("runs-", "missing-"))
    assert status == 1 and "NO_SUCH_BUCKET" in output
    s3.error = ("403 Forbidden", "AccessDenied")
    with pytest.raises(UserError, match="ACCESS_DENIED"):
        Store.at(s3.uri).put("a", b"")
    assert "Trying again" not in output + caplog.text


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_S", 0.2)


def test_of_commands_that_start_at_once_exactly_one_goes_on(s3, quick_beats, monkeypatch):
    together, refusals = threading.Barrier(3), threading.Semaphore(0)
    put = Store.put

    def put_together(store, name, data):
        put(store, name, data)
        if data == b"new":
            together.wait()

    def claim(_):
        try:
            with locks.held(Store.at(s3.uri)):
                return all(refusals.acquire(timeout=30) for _ in range(2))
        except UserError as error:
            refusals.release()
            return str(error)[:27]

    monkeypatch.setattr(Store, "put", put_together)
    with ThreadPoolExecutor(3) as pool:
        outcomes = sorted(pool.map(claim, range(3)), key=str)
    assert outcomes == ["Another process is training"] * 2 + [True]


def test_a_uri_is_refused_while_its_holder_lives_and_taken_once_it_is_dead(tmp_path, quick_beats):
    store = Store.at(tmp_path.as_uri())
    with locks.held(store), pytest.raises(UserError, match="Another process"), locks.held(store):
        pass
    store.put(".command.lock-holders/1-killed", b"1")
    with locks.held(store):
        assert "1-killed" not in store.names(".command.lock-holders")
    assert store.names(".command.lock-holders") == []


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_killed_holder_does_not_keep_the_folder(
    tmp_path, quick_beats, monkeypatch, code
):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    lock = tmp_path / ".lock"
    with locks.locked(lock, wait_s=0):
        assert not locks.holder_died(lock)
        with pytest.raises(UserError, match="Another process"), locks.locked(lock, wait_s=0):
            pass
    left = tmp_path / ".lock-holders/1-killed"
    left.write_text("1")
    os.utime(left, (time.time() - 60,) * 2)
    assert locks.holder_died(lock)
    with locks.locked(lock, wait_s=0):
        assert not left.exists()
