"""The eight regression tasks of the DiCoM paper, and the split that they are scored on."""

from probdicom.datasets._fetch import DataUnavailableError
from probdicom.datasets._split import Split, split
from probdicom.datasets._uci import UCI_TASKS, load_uci

__all__ = ["UCI_TASKS", "DataUnavailableError", "Split", "load_uci", "split"]
