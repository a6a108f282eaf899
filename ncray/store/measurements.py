"""What `ncray measure` has added to a finished trial. It has its own file, so no history is rewritten."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel

from ncray.core import files
from ncray.store.history import Epoch, of_measures
from ncray.store.trial_folder import TrialFolder, read_model

ByEpoch = dict[int, dict[str, float | None]]


class Measurements(BaseModel):
    """The content of `measured.json`."""

    metrics: ByEpoch = {}  # ncray's own metrics.
    asked: list[str] = []  # The parts of `metrics:` that those are complete for, as `parts_of` names them.
    measures: dict[str, ByEpoch] = {}  # The values of users' measures, by the measure's version.
    checksum: int | None = None  # It covers the history too, so a trial that is trained again loses these.

    @classmethod
    def read(cls, folder: TrialFolder, history: bytes) -> Self:
        """The trial's measurements. Damaged ones count as none, since they can be made again."""
        saved = read_model(folder.measured, cls)
        return saved if saved and saved.checksum == saved._expected_checksum(history) else cls()

    def write(self, folder: TrialFolder) -> None:
        checksum = self._expected_checksum(folder.history_bytes())
        files.write_json(folder.measured, self.model_dump(mode="json") | {"checksum": checksum})

    def _expected_checksum(self, history: bytes) -> int:
        content = json.dumps(self.model_dump(mode="json", exclude={"checksum"}), sort_keys=True)
        return zlib.crc32(content.encode(), zlib.crc32(history))

    def take(self, record: Epoch, recorded: Collection[str]) -> None:
        """Keep the record's measures, and its other metrics but for those that were `recorded` already."""
        epoch, values, left_out = record["epoch"], record["metrics"], {*recorded, *of_measures(record)}
        new = {name: value for name, value in values.items() if name not in left_out}
        self.metrics[epoch] = self.metrics.get(epoch, {}) | new
        for version, names in record.get("measures", {}).items():
            self.measures.setdefault(version, {})[epoch] = {name: values[name] for name in names}

    def add_to(self, records: Sequence[Epoch], versions: Mapping[str, str]) -> None:
        """Put these values into the records, and take out those of any measure's other versions."""
        for record in records:
            epoch, metrics = record["epoch"], record["metrics"]
            for name, value in self.metrics.get(epoch, {}).items():
                metrics.setdefault(name, value)
            by_version = {
                version: {name: metrics.pop(name) for name in names}
                for version, names in record.pop("measures", {}).items()
            }
            by_version |= {
                version: values[epoch] for version, values in self.measures.items() if epoch in values
            }
            for version, values in by_version.items():
                if versions.get(version.partition("@")[0], version) == version:
                    metrics |= values
                    record.setdefault("measures", {})[version] = list(values)


def parts_of(metrics: Mapping[str, Any]) -> set[str]:
    """Names for what a `metrics:` section asks of ncray's own metrics."""
    switches = (name for name in ("gradients", "layers") if metrics.get(name))
    # Listing the validation split adds its layers too.
    return {
        f"{part} on {split}"
        for part in ("collapse", *switches)
        for split in ("train", *metrics.get("collapse", ()))
    }
