"""Which epochs are measured whole, with the training split, the layers and users' measures.

Validation and test are measured after every epoch, so that any rule can still choose its epoch afterwards.
"""

from ncray.config.trial import Settings
from ncray.data.splits import Data
from ncray.models.footprint import footprint

_CHEAP_PASS = 10**9  # A pass of this many multiply-adds takes a core some 30 ms.


def is_measured_whole(epoch: int, settings: Settings, data: Data) -> bool:
    """Whether `metrics.every` asks for this epoch. The selected and the last epoch are completed anyway.

    A pass over the training split costs a third of training on it. So `auto` leaves out most epochs, and
    keeps more of the early ones, where curves bend. Its epochs are the same however long a trial runs.
    """
    if settings.metrics.every != "auto":
        return epoch % settings.metrics.every == 0
    return epoch <= 2 or epoch % (5 if epoch <= 100 else 10) == 0 or _is_cheap(settings, data)


def _is_cheap(settings: Settings, data: Data) -> bool:
    size = footprint(settings.train.model, data.spec.size, data.spec.kind)
    return size is not None and size.multiply_adds * len(data.splits["train"]) < _CHEAP_PASS
