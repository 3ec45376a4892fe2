"""The libraries of the `crowd` extra, imported in one place so that a missing one says how to get it."""

try:
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageOps
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import load_file, save_file
except ImportError as error:
    raise SystemExit(f"Crowd counting needs its extra ({error}): pip install -e '.[crowd]'") from error

__all__ = ["Image", "ImageOps", "SafetensorError", "hf_hub_download", "load_file", "safe_open", "save_file"]
