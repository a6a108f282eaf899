"""Private. The debiasing methods, one to a file. Listing one here enrols it in the shared tests."""

from ncray._options import Registry
from ncray.methods.etf_debias import EtfDebias
from ncray.methods.method import Method
from ncray.methods.vanilla import Vanilla

METHODS = Registry[Method]("method", Vanilla, EtfDebias)
