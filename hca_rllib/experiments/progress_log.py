"""A run's rows of scalars, written to progress.jsonl and to TensorBoard together."""

import io
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from hca_rllib.experiments.files import write_atomically, writing
from hca_rllib.experiments.run_folder import PROGRESS_FILE

Row = Mapping[str, float]


class ProgressLog:
    """Starts both files again from the rows to keep, so a resumed curve has no overlap.

    TensorBoard's own writer is not used: its thread would hide a full disk from us.
    """

    def __init__(self, folder: Path, kept: Sequence[Row]) -> None:
        self._started = time.time() - (kept[-1]["seconds"] if kept else 0)
        self._rows = folder / PROGRESS_FILE
        self._events = folder / f"events.out.tfevents.{time.time_ns()}"
        # START tells a TensorBoard that is already watching to forget what it has read.
        header = [
            Event(wall_time=self._started, file_version="brain.Event:2"),
            Event(wall_time=self._started, session_log=SessionLog(status=SessionLog.START)),
        ]
        stale = list(folder.glob("events.out.tfevents.*"))
        write_atomically(self._rows, b"".join(map(_line, kept)))
        write_atomically(self._events, _records([*header, *map(self._event, kept)]))
        for path in stale:
            path.unlink()

    @property
    def paths(self) -> list[Path]:
        return [self._rows, self._events]

    def append(self, row: Row) -> None:
        for path, data in zip(self.paths, (_line(row), _records([self._event(row)])), strict=True):
            with writing(path), path.open("ab") as file:
                file.write(data)

    def sync(self) -> None:
        """Call before a checkpoint, which must not reach the disk ahead of its rows."""
        with writing(self._rows), self._rows.open("ab") as file:
            os.fsync(file.fileno())

    def _event(self, row: Row) -> Event:
        event = Event(wall_time=self._started + row["seconds"], step=int(row["env_steps"]))
        for name, value in row.items():
            if name not in ("env_steps", "seconds"):
                event.summary.value.add(tag=name, simple_value=value)
        return event


def _line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _records(events: Sequence[Event]) -> bytes:
    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    for event in events:
        writer.write(event.SerializeToString())
    return buffer.getvalue()
