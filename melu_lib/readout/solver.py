from melu_lib.members.head import Readout
from melu_lib.members.readout import Design, fit_readout

__all__ = ["Design", "Readout", "fit_readout"]
