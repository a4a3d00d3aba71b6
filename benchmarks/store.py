"""Results on disk, so that an interrupted benchmark resumes."""

import json
from contextlib import suppress

from filelock import FileLock, Timeout


def load_or_compute(folder, names, compute):
    """The result for each name. Several processes may share the work: each takes what is free."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.json" for name in names}
    for timeout in (0, -1):
        for name, path in paths.items():
            with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout):
                if not path.exists():
                    path.with_suffix(".part").write_text(json.dumps(compute(name)))
                    path.with_suffix(".part").replace(path)
    return [json.loads(path.read_text()) for path in paths.values()]
