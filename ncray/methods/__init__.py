"""Private. The debiasing methods, one to a file. Listing one here enrols it in the shared tests."""

from ncray.core.options import Registry
from ncray.methods.dfr import Dfr
from ncray.methods.disent import DisEnt
from ncray.methods.end import EnD
from ncray.methods.etf_debias import EtfDebias
from ncray.methods.group_balance import GroupBalance
from ncray.methods.group_dro import GroupDro
from ncray.methods.jtt import Jtt
from ncray.methods.lff import LfF
from ncray.methods.lff_be import LfFBiasEnsemble
from ncray.methods.logit_adjust import LogitAdjust
from ncray.methods.sd import ShortcutDebiasing
from ncray.methods.selecmix import SelecMix
from ncray.plugin import Method, Vanilla

METHODS = Registry[Method](
    "method",
    *(
        Vanilla,
        LfF,
        LfFBiasEnsemble,
        EnD,
        ShortcutDebiasing,
        DisEnt,
        SelecMix,
        EtfDebias,
    ),  # the paper's table
    *(GroupBalance, LogitAdjust, GroupDro, Jtt, Dfr),  # the controls
)
