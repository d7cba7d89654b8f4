"""What every section of `kernos.yaml` is made of."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from kernos.masking import file_name

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Settings(BaseModel):
    """A section of a file that people write. Validate it with `context={"folder": <the file's folder>}`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


def seconds(duration: object) -> float:
    """Read `90`, `"90s"`, `"15m"`, `"1h30m"`, `"7d"` or a timedelta."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    elif isinstance(duration, str):
        text = duration.strip().lower()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            duration = float(text)
        elif re.fullmatch(r"([0-9]+(\.[0-9]+)?[smhd])+", text):
            duration = sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"([0-9.]+)([smhd])", text))
    if isinstance(duration, bool) or not isinstance(duration, int | float) or not 0 < duration < 1e10:
        raise ValueError("expected a duration above zero, such as 90s, 15m, 4h or 7d")
    return float(duration)


def beside_file(path: Path, info: ValidationInfo) -> Path:
    """Start a relative path at the folder of the file that names it."""
    folder: Path = (info.context or {}).get("folder") or Path.cwd()
    return folder / path.expanduser()


def key_file(path: Path, info: ValidationInfo) -> Path:
    found = beside_file(path, info)
    if not os.path.lexists(found):
        file_name(str(path))
    return found


Duration = Annotated[float, BeforeValidator(seconds)]
LocalPath = Annotated[Path, AfterValidator(beside_file)]
KeyFile = Annotated[Path, AfterValidator(key_file)]
"""The file of a key or certificate, which people are apt to give in its place."""
