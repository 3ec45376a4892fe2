"""Saved models of older formats, rewritten as today's."""

import json
from typing import Any

_KERNEL_KEYS = {
    "noise": "noise_variance",
    "smooth": "smooth_variance",
    "rough": "rough_variance",
    "linear": "linear_gain",
    "additive": "additive_gain",
    "additives": "additive_gain_by_input",
    "sharpness": "smooth_inverse_length",
    "sharpnesses": "relevance_by_input",
    "relevances": "screening",
    "rank": "rank_share",
    "ranks": "rank_share_by_input",
    "white": "whitened_gain",
    "whites": "whitened_gain_by_input",
    "roughness": "rough_inverse_length",
    "roughnesses": "rough_inverse_length_by_input",
}


def upgraded(header: dict[str, Any]) -> dict[str, Any]:
    def rename(part: dict[str, Any]) -> dict[str, Any]:
        if part.get("kind") == "gaussian process":
            theta = part["fields"]["theta"]
            theta["dict"] = {_KERNEL_KEYS[key]: value for key, value in theta["dict"].items()}
        return part

    return header if header["version"] > 1 else json.loads(json.dumps(header), object_hook=rename)
