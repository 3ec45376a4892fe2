"""The eight regression tasks of the DiCoM paper with their split, and the images for mutual learning."""

from probdicom.datasets._fetch import DataUnavailableError
from probdicom.datasets._images import IMAGE_TASKS, Images, load_images
from probdicom.datasets._split import Split, split
from probdicom.datasets._uci import UCI_TASKS, load_uci

__all__ = ["IMAGE_TASKS", "UCI_TASKS", "DataUnavailableError", "Images", "Split", "load_images", "load_uci", "split"]
