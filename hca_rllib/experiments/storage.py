"""Where results go: a folder, or a storage URI behind a local working copy."""

import atexit
import logging
import os
import random
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from hca_rllib.errors import UserError
from hca_rllib.experiments.files import PARTIAL, write_atomically

log = logging.getLogger(__name__)

OUTAGE_S = 900
FIRST_ANSWER_S = 30
RETRY_S = 2.0

# pyarrow tells these from a refusal only in the message. They are the words of AWS and of Google.
_PASSING = re.compile(
    r"NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|UNAVAILABLE|INTERNAL|TIMEOUT|DEADLINE_EXCEEDED"
    r"|RESOURCE_EXHAUSTED|HTTP status (5\d\d|408|429)|curlCode"
)
_answered: set[str] = set()


def is_uri(location: str | os.PathLike[str]) -> bool:
    return "://" in str(location)


@dataclass(frozen=True)
class Store:
    """Code reads and writes `path`. With a folder, `pull` and `push` have nothing to do."""

    path: Path
    uri: str | None = None
    subfolder: str = ""  # apart from `uri`, which may end in a query

    @classmethod
    def at(
        cls, location: str | os.PathLike[str], subfolder: str = "", known: bool = False
    ) -> Store:
        """`known` says that another process has reached the storage, so silence is an outage."""
        if not is_uri(location):
            return cls(Path(location).expanduser().resolve() / subfolder)
        if known:
            _answered.add(str(location))
        copy = tempfile.mkdtemp(prefix="hca-")
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        name = PurePosixPath(str(location).partition("?")[0]).name or "run"
        return cls(Path(copy, name, subfolder), str(location), subfolder)

    @property
    def location(self) -> str:
        return self.uri or str(self.path)

    @property
    def tensorboard_command(self) -> str:
        """TensorBoard takes no query in a URI, and reads S3 through boto3."""
        parts = urlsplit(self.uri or "")
        if parts.scheme in ("", "file"):
            return shlex.join(["tensorboard", "--logdir", unquote(parts.path) or str(self.path)])
        words = ["tensorboard", "--logdir", self.location.partition("?")[0]]
        query = dict(parse_qsl(parts.query))
        if endpoint := query.get("endpoint_override"):
            url = endpoint if "://" in endpoint else f"{query.get('scheme', 'https')}://{endpoint}"
            words = ["env", f"AWS_ENDPOINT_URL={url}", *words]
        needs_extra = parts.scheme == "s3" and not find_spec("boto3")
        return shlex.join(words) + ("  # after installing the s3 extra" if needs_extra else "")

    def pull(self, skip: str | None = None) -> None:
        """Download every file, except those in folders named `skip`."""
        for name in self._remote_files():
            # A file may be gone since it was listed, as an old checkpoint of a live run is.
            if skip not in Path(name).parent.parts and (data := self.get(name)) is not None:
                write_atomically(self.path / name, data)

    def push(self, paths: Iterable[Path]) -> None:
        """Upload these files of the working copy, in order."""
        for path in paths if self.uri else ():
            self.put(path.relative_to(self.path).as_posix(), path.read_bytes())

    def delete_missing(self, *patterns: str) -> None:
        """Delete the remote files that match a pattern and are gone from the working copy."""
        for name in self._remote_files():
            path = self.path / name
            if any(map(path.match, patterns)) and not path.exists():
                self.delete(name)

    def names(self, folder: str = "") -> list[str]:
        """What is directly in a folder, without downloading it."""
        if not self.uri:
            return [path.name for path in (self.path / folder).glob("*")]
        return [name.name for name, _ in self._list(folder, recursive=False)]

    def discard_copy(self) -> None:
        if self.uri:
            shutil.rmtree(self.path, ignore_errors=True)

    def put(self, name: str, data: bytes) -> None:
        def write(fs: Any, path: str) -> None:
            if fs.type_name in ("s3", "gcs"):  # no folders, and an object appears whole
                with fs.open_output_stream(path, compression=None) as file:
                    file.write(data)
                return
            fs.create_dir(str(PurePosixPath(path).parent))
            with fs.open_output_stream(path + PARTIAL, compression=None) as file:
                file.write(data)
            fs.move(path + PARTIAL, path)

        self._remote(write, name)

    def get(self, name: str) -> bytes | None:
        """The contents of a remote file, if there is one."""

        def read(fs: Any, path: str) -> bytes | None:
            with suppress(FileNotFoundError), fs.open_input_file(path) as file:
                return file.read()
            return None

        return self._remote(read, name)

    def delete(self, name: str) -> None:
        def remove(fs: Any, path: str) -> None:
            with suppress(FileNotFoundError):
                fs.delete_file(path)

        self._remote(remove, name)

    def _remote_files(self) -> list[str]:
        names = [name for name, is_file in self._list("", recursive=True) if is_file]
        # Hidden files are locks. Skipping them also skips `..`, which an object's name may hold.
        return [str(name) for name in names if not any(part.startswith(".") for part in name.parts)]

    def _list(self, folder: str, recursive: bool) -> list[tuple[PurePosixPath, bool]]:
        def entries(fs: Any, path: str) -> list[tuple[PurePosixPath, bool]]:
            from pyarrow.fs import FileSelector

            found = fs.get_file_info(FileSelector(path, recursive=recursive, allow_not_found=True))
            whole = (one for one in found if not one.path.endswith(PARTIAL))
            return [(PurePosixPath(one.path).relative_to(path), one.is_file) for one in whole]

        return self._remote(entries, folder) if self.uri else []

    def _remote[T](self, operation: Callable[[Any, str], T], name: str) -> T:
        """Runs `operation` on the file system and a file's path there, and waits out an outage."""
        from pyarrow import ArrowException

        began, waited = time.monotonic(), False
        while True:
            try:
                fs, root = _file_system(self.location)
                result = operation(fs, str(PurePosixPath(root, self.subfolder, name)))
            except (ArrowException, OSError) as error:
                # A storage that has never answered is more likely to be misspelt than down.
                limit_s = OUTAGE_S if self.uri in _answered else FIRST_ANSWER_S
                if not _PASSING.search(str(error)) or time.monotonic() - began > limit_s:
                    raise UserError(f"Cannot use the storage at {self.uri}: {error}") from error
                if not waited:
                    log.warning("%s does not answer. Trying again for %d s.", self.uri, limit_s)
                waited = True
                # Uneven, so that the trials of a sweep do not all return at once.
                time.sleep(RETRY_S * random.SystemRandom().uniform(0.5, 1.5))
            else:
                _answered.add(self.location)
                return result


@cache
def _file_system(uri: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(uri)
