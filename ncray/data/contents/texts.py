"""Texts and pairs of texts. They are stored as padded UTF-8, so that each model can use its own tokeniser."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncray.config.inputs import InputSettings, InputSpec
from ncray.core.errors import InputError
from ncray.core.text import plural
from ncray.data.contents.base import Contents
from ncray.data.leaks import digest_of
from ncray.data.splits import Integers

# Every sample takes the room of the longest, so there is a limit. It is several times 512 tokens.
MOST_BYTES = 8192
_BETWEEN = b"\xff"  # UTF-8 never has this byte.


class Texts(Contents):
    """For each sample, one text or a pair."""

    kind, fault = "text", "empty text"

    def __init__(self, samples: Sequence[Sequence[str]], names: Sequence[str] = ()) -> None:
        """`names` are the columns that the texts come from, if there are any."""
        self._parts, self._names = len(samples[0]), list(names)
        whole = [[_cleaned(text).encode(errors="replace") for text in each] for each in samples]
        self.unusable = {place for place, each in enumerate(whole) if not all(each)}
        self._too_long = {place for place, each in enumerate(whole) if max(map(len, each)) > MOST_BYTES}
        self._joined = [_BETWEEN.join(text[:MOST_BYTES] for text in each) for each in whole]
        self._width = max(1, *map(len, self._joined))
        self.digests = list(map(digest_of, self._joined))

    def fitted(self, training: Integers, settings: InputSettings) -> InputSpec:
        return InputSpec("text", self._width, {"parts": self._parts, "names": self._names})

    def encoded(self, places: Integers, spec: InputSpec) -> NDArray[Any]:
        if (parts := spec.encoding["parts"]) != self._parts:
            raise InputError(
                f"the model takes {plural(parts, 'text')} for each sample, and these have {self._parts}"
            )
        padded = np.array([self._joined[place] for place in places], f"S{self._width}")
        return padded.view(np.uint8).reshape(len(places), self._width)

    def notes(self, places: Integers, spec: InputSpec) -> list[str]:
        count = len(self._too_long.intersection(places.tolist()))
        return [
            f"only the first {MOST_BYTES:,} bytes of a text are kept, which cuts {plural(count, 'sample')}"
        ] * bool(count)


def _cleaned(text: str) -> str:
    """The text without what depends on the program that saved it: its forms of accents, spaces and breaks."""
    text = unicodedata.normalize("NFC", text).replace("\0", "").replace("\N{NO-BREAK SPACE}", " ")
    return "\n".join(text.strip().splitlines())


def texts_of(inputs: Any) -> list[tuple[str, ...]]:
    """The text, or the pair of texts, of each sample in a batch of inputs."""
    rows = inputs if isinstance(inputs, np.ndarray) else inputs.cpu().numpy()
    # A text may have been cut in the middle of a character.
    return [
        tuple(text.decode(errors="ignore") for text in row.tobytes().rstrip(b"\0").split(_BETWEEN))
        for row in rows
    ]
