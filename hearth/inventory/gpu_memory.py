"""A card's memory in GB, as it is sold and as users ask for it."""

import math
import re

# A card reports a little less than it is sold with: a sixteenth less with ECC, or because the GB were decimal.
_USUAL_SIZES = (16, 20, 24, 32, 40, 48, 64, 80, 94, 96, 128, 141, 144, 180, 186, 192, 256, 288)
_MOST_HIDDEN = 0.08
# For when nothing else tells: the least that each model is sold with.
_LEAST_OF_MODEL = {
    "t4": 16,
    "v100": 16,
    "l4": 24,
    "a10g": 24,
    "a30": 24,
    "a100": 40,
    "a40": 48,
    "l40": 48,
    "l40s": 48,
    "h100": 80,
    "gh200": 96,
    "h200": 141,
    "b200": 180,
    "mi210": 64,
    "mi300x": 192,
    "mi325x": 256,
}


def reported(label: str) -> int | None:
    """From a label's value: MiB, or AMD's `192G`."""
    match = re.fullmatch(r"([0-9]{1,7})(G?)", label)
    if not match or not int(match[1]):
        return None
    gib = int(match[1]) / (1 if match[2] else 1024)
    return next((size for size in _USUAL_SIZES if size * (1 - _MOST_HIDDEN) <= gib <= size), math.ceil(gib))


def named(product: str) -> int | None:
    """The last size in a product's name, which for a MIG slice is the slice's."""
    sizes = re.findall(r"(?<![0-9])([1-9][0-9]{0,3})gb", product.lower())
    # The size in a Grace Hopper's name is its processor's.
    is_cpu_memory = "gh200" in product.lower() and "mig" not in product.lower()
    return int(sizes[-1]) if sizes and not is_cpu_memory else None


def of_model(gpu_type: str) -> int | None:
    return _LEAST_OF_MODEL.get(gpu_type)
