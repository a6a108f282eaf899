"""The option `settings: authors`. `sweep/method_defaults.py` has the values that it stands for."""

from typing import Literal

from pydantic import Field

from ncray.core.options import Options


class AuthorsOptions(Options):
    settings: Literal["recipe", "authors"] = Field("recipe", exclude_if=lambda whose: whose == "recipe")
