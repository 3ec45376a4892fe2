"""Semi-supervised regression as a probabilistic program."""

__version__ = "0.1.0"
