"""One writer at a time for a folder or a storage URI, however the last writer ended."""

import errno
import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from hca_rllib.errors import UserError
from hca_rllib.experiments.files import writing
from hca_rllib.experiments.periodic import every
from hca_rllib.experiments.storage import Store

COMMAND_LOCK = ".command.lock"
HEARTBEAT_S = 10.0
LOOKS_PER_BEAT = 10
SILENT_BEATS = 2.5  # a holder that misses this many is dead

# As on Lustre without its flock option, or on NFS without a lock service.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def held(store: Store) -> AbstractContextManager[None]:
    """Keeps other commands out of a run's or a sweep's location."""
    return lease(store, COMMAND_LOCK) if store.uri else locked(store.path / COMMAND_LOCK, wait_s=0)


@contextmanager
def locked(path: Path, wait_s: float) -> Iterator[None]:
    """The operating system's lock, which dies with its holder; a lease where there is none."""
    with ExitStack() as stack:
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(path, timeout=wait_s, fallback_to_soft=False))
            except Timeout:
                raise _busy(path.parent) from None
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                stack.enter_context(
                    lease(Store(path.parent, path.parent.as_uri()), path.name, wait_s)
                )
        yield


def holder_died(path: Path) -> bool:
    """Whether the lock was taken here, and is now free. A download has no locks, so it is not."""
    if (markers := path.with_name(_markers_folder(path.name))).is_dir():
        beats = [marker.stat().st_mtime for marker in markers.iterdir()]
        if beats and time.time() - max(beats) < SILENT_BEATS * HEARTBEAT_S:
            return False
    elif not path.exists():
        return False
    try:
        with FileLock(path, timeout=0, fallback_to_soft=False):
            return True
    except OSError as error:  # the lock is held, or the folder is read-only
        return error.errno in _NO_LOCKS


@contextmanager
def lease(store: Store, name: str, wait_s: float = 0) -> Iterator[None]:
    """A lock made of plain files: each claimant keeps rewriting a marker of its own.

    It writes its marker before it lists the others, so of two that start at once, at least one
    sees the other.
    """
    mine = f"{_markers_folder(name)}/{time.time_ns()}-{secrets.token_hex(8)}"

    def beat() -> None:
        with suppress(UserError):  # the run's own uploads report a storage that stays away
            store.put(mine, str(time.time()).encode())

    store.put(mine, b"new")
    try:
        with every(HEARTBEAT_S, beat):
            _outlast_others(store, mine, wait_s)
            yield
    finally:
        with suppress(UserError):  # a marker that stays only delays the next command
            store.delete(mine)


def _outlast_others(store: Store, mine: str, wait_s: float) -> None:
    # Time is counted in looks, so that an outage does not make a live holder seem silent.
    pause_s, patience = HEARTBEAT_S / LOOKS_PER_BEAT, SILENT_BEATS * LOOKS_PER_BEAT
    folder = mine.partition("/")[0]
    last_seen: dict[str, tuple[bytes | None, int]] = {}
    for look in count():
        others = {f"{folder}/{name}" for name in store.names(folder)} - {mine}
        for other in list(others):
            beat = store.get(other)
            before, since = last_seen.setdefault(other, (beat, look))
            if beat != before:
                last_seen[other] = (beat, look)
                # A later claimant gives way by itself, unless its clock is wrong.
                if beat and look * pause_s >= wait_s and (other < mine or look > patience):
                    raise _busy(store.location)
            elif look - since > patience:
                store.delete(other)
                others.remove(other)
        if not others:
            return
        time.sleep(pause_s)


def _markers_folder(name: str) -> str:
    return f"{name}-holders"


def _busy(location: object) -> UserError:
    return UserError(
        f"Another process is training in {location}. Wait for it, stop it, or choose another --out."
    )
