"""The registry of datasets, which gives every one of them the option `limit`."""

from typing import Any

from ncray.core.errors import InputError, unknown
from ncray.core.locations import Locations
from ncray.core.options import ComponentConfig, Options, Registry, optional
from ncray.data.dataset import BaseDataset


class _Limit(Options):
    limit: int | None = optional(ge=1)


class Datasets(Registry[BaseDataset]):
    """The registry of datasets. It handles `limit`, unless a plug-in declares an option of that name."""

    def options(self, entry: ComponentConfig) -> Any:
        dataset = self[entry["name"]]
        valid = {*dataset.Options.model_fields, "limit"}
        for key in (key for key in entry if key not in ("name", *valid)):
            raise InputError(f"dataset {dataset.name}: {unknown('key', key, valid)}")
        return super().options({key: value for key, value in entry.items() if key not in self._given(entry)})

    def resolve(self, entry: ComponentConfig) -> ComponentConfig:
        return super().resolve(entry) | self._limit(entry).model_dump()

    def build(self, entry: ComponentConfig, locations: Locations) -> BaseDataset:
        dataset = super().build(entry, locations)
        dataset.sample_limit = self._limit(entry).limit
        return dataset

    def _limit(self, entry: ComponentConfig) -> _Limit:
        return _Limit.parse(self._given(entry), f"dataset {self[entry['name']].name}")

    def _given(self, entry: ComponentConfig) -> ComponentConfig:
        is_own = "limit" in self[entry["name"]].Options.model_fields
        return {"limit": entry["limit"]} if "limit" in entry and not is_own else {}
