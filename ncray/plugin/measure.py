"""`Measure`, the base class of a user's own numbers about a trained model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from numpy.typing import NDArray

from ncray.core.options import Component, Registry


class Measure(Component, ABC):
    """Computes numbers from a whole split's features. It is in no key, and never steers training."""

    splits: ClassVar[tuple[str, ...]] = ("test",)  # It is called once for each of these that the data has.

    def __init__(self, options: Any) -> None:
        self.options = options

    @abstractmethod
    def __call__(
        self, features: NDArray[Any], logits: NDArray[Any], labels: NDArray[Any], groups: NDArray[Any]
    ) -> float | Mapping[str, float | None] | None:
        """Return a number, which becomes `<split>/<name>`, or several, which become `<split>/<name>_<key>`.

        `features` is n × d, and `logits` n × K. A group is −1 where the data has no true bias label.
        """


MEASURES = Registry[Measure]("measure")
