"""Plug-ins from text, and the manual's examples."""

import contextlib
import re
import textwrap

from ncray.training.plugins.loader import load_plugins
from ncray.training.plugins.source import PluginCode
from tests.support.commands import REPOSITORY

_PAGES = "".join(
    (REPOSITORY / "docs" / name).read_text()
    for name in ("how-to/own-method.md", "reference/plugin-api.md", "reference/method-api.md")
)
EXAMPLES = {
    re.search(r"class (\w+)", code)[1]: code for code in re.findall(r"```python\n(.*?)```", _PAGES, re.S)
}


def method(body, base="Vanilla"):
    """The method `mine`. The lines of `body` before its first `def` end its `__init__`."""
    init, defined, rest = f"\n{textwrap.dedent(body)}".partition("\ndef ")
    return (
        "import numpy as np, torch\nfrom torch import nn\nfrom ncray.plugin import *\n"
        f"class Mine({base}):\n    name = 'mine'\n"
        "    def __init__(self, options, setup):\n        super().__init__(options, setup)\n"
        f"{textwrap.indent(init, ' ' * 8)}\n{textwrap.indent(defined + rest, ' ' * 4)}\n"
    )


def saved(folder, code):
    (folder / "mine.py").write_text(code)
    return str(folder / "mine.py")


@contextlib.contextmanager
def loaded(folder, code):
    with load_plugins([PluginCode.find(saved(folder, code), folder)]):
        yield
