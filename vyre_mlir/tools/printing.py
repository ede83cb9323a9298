"""How `vyre-mlir` prints rows, names and results."""

import json
import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.runtime.device import Device


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_rows(rows: Iterable[tuple[str, object]]) -> None:
    for label, text in rows:
        print(f"{label:<12} {text}")


def shown(name: str) -> str:
    """A name as it is if that is safe to print, and otherwise quoted."""
    return name if name.isprintable() and name and " " not in name else repr(name)


def print_zeros(names: Collection[str]) -> None:
    if names:
        print(f"No data was given for {', '.join(map(shown, names))}, so zeros were used.")


def _listed(item: Any) -> object:
    """JSON has no infinity or NaN, so those become strings."""
    if isinstance(item, list):
        return [*map(_listed, item)]
    return item if math.isfinite(item) else str(item)


def results(device: Device, outputs: dict[str, NDArray[Any]], as_json: bool) -> object:
    """What a run prints: a value for JSON, or text."""
    if as_json:
        listed = {name: _listed(array.tolist()) for name, array in outputs.items()}
        return {"device": str(device), "outputs": listed}
    lines = [f"device: {device}"]
    for name, array in outputs.items():
        values = np.array2string(array.reshape(-1), 10_000, threshold=32, edgeitems=8)
        lines.append(f"{shown(name)}: {array.dtype}{list(array.shape)} {values}")
    return "\n".join(lines)
