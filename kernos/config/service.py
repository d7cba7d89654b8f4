"""The `service` section of `kernos.yaml`."""

from pathlib import Path

from kernos.settings import Settings


class ServiceSettings(Settings):
    def own_files(self) -> list[Path]:
        return []
