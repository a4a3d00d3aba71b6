"""Names for runs, made of what sets each one apart."""

import json
import re
import zlib
from collections.abc import Mapping
from typing import Any

from hca_rllib.experiments.lossless import to_json

MAX_NAME_BYTES = 160


def label(settings: Mapping[str, Any], prefix: str = "") -> str:
    """For example `credit=gae,length=50`."""
    short = [key.removeprefix("env_config.") for key in settings]
    keys = short if len(set(short)) == len(short) else list(settings)
    pairs = [f"{key}={_text(value)}" for key, value in zip(keys, settings.values(), strict=True)]
    return ",".join(filter(None, [prefix, *pairs]))


def folder_name(text: str) -> str:
    """`text` as one safe part of a path. A checksum keeps apart texts that had to be altered."""
    safe = re.sub(r"[^\w=,.+-]+|^[.-]+", "_", text)
    safe = safe.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    return text if safe == text else f"{safe}_{zlib.crc32(text.encode()):08x}"


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({','.join(map(_text, value))})"
    return (
        str(value)
        if isinstance(value, str | float)
        else json.dumps(to_json(value), separators=(",", ":"))
    )
