"""The networks by name. To add one, write its file and name it here."""

from collections.abc import Callable
from typing import NamedTuple

from evenfeed.models.config import LsturConfig, NetworkConfig, NrmsConfig, SentiRecConfig


class Entry(NamedTuple):
    network: str
    """What builds it, as `module:name`, so that reading settings does not import PyTorch."""
    config: Callable[..., NetworkConfig]
    section: str
    """Its section of the settings file."""


NETWORKS = {
    "sentirec": Entry("evenfeed.models.sentirec:SentiRec", SentiRecConfig, "sentirec"),
    "nrms": Entry("evenfeed.models.sentirec:Nrms", NrmsConfig, "nrms"),
    "lstur-ini": Entry("evenfeed.models.lstur:lstur_ini", LsturConfig, "lstur"),
    "lstur-con": Entry("evenfeed.models.lstur:lstur_con", LsturConfig, "lstur"),
    "naml": Entry("evenfeed.models.lstur:naml", LsturConfig, "lstur"),
    "cnn": Entry("evenfeed.models.lstur:cnn", LsturConfig, "lstur"),
    "gru": Entry("evenfeed.models.lstur:gru", LsturConfig, "lstur"),
}
