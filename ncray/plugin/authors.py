"""The option `settings: authors`. `sweep/method_defaults.py` has the values that it stands for."""

from typing import Literal

from ncray.core.options import Options, optional


class AuthorsOptions(Options):
    settings: Literal["recipe", "authors"] = optional("recipe")
