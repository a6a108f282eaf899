"""The published methods, one to a file. List a new one here, and the shared tests cover it."""

from ncray.core.options import Registry
from ncray.methods.afr import Afr
from ncray.methods.biascon import BiasCon
from ncray.methods.ccdb import Ccdb
from ncray.methods.dfr import Dfr
from ncray.methods.disent import DisEnt
from ncray.methods.dpr import Dpr
from ncray.methods.end import EnD
from ncray.methods.etf_debias import EtfDebias
from ncray.methods.gerne import Gerne
from ncray.methods.group_balance import GroupBalance
from ncray.methods.group_dro import GroupDro
from ncray.methods.jtt import Jtt
from ncray.methods.lff import LfF
from ncray.methods.lff_be import LfFBiasEnsemble
from ncray.methods.logit_adjust import LogitAdjust
from ncray.methods.logit_correction import LogitCorrection
from ncray.methods.mat import Mat
from ncray.methods.sd import ShortcutDebiasing
from ncray.methods.selecmix import SelecMix
from ncray.methods.ula import Ula
from ncray.methods.xrm import Xrm
from ncray.plugin import Method, Vanilla

METHODS = Registry[Method](
    "method",
    # These eight are the columns of the ETF-Debias paper's table, and the next five are controls.
    *(Vanilla, LfF, LfFBiasEnsemble, EnD, ShortcutDebiasing, DisEnt, SelecMix, EtfDebias),
    *(GroupBalance, LogitAdjust, GroupDro, Jtt, Dfr),
    # All of these but the last two train without bias labels.
    *(Dpr, Ccdb, Ula, Afr, Xrm, Mat, LogitCorrection, Gerne, BiasCon),
)
RECONSTRUCTIONS = (ShortcutDebiasing, Ccdb, Gerne)  # Written without any code by their authors.
