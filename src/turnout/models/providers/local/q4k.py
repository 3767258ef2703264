"""Round weights to llama.cpp's Q4_K type, which the `gguf` package reads but cannot write.

Q4_K is as small as Q4_0, loses less, and is read faster on a CPU. A block has 256 weights in eight
groups. A weight is its group's step times a 4-bit level, less the group's offset. The steps and the
offsets have 6 bits each, in units that the block stores as two 16-bit floats.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


def quantize(rows: Floats) -> Bytes:
    groups = rows.reshape(-1, 8, 32)
    offset = np.maximum(-groups.min(-1, keepdims=True), 0)
    step = (groups.max(-1, keepdims=True) + offset) / 15
    # The extremes fix the levels. A least-squares line through those levels then fits better.
    levels = _steps(groups + offset, step, 15)
    middle = levels.mean(-1, keepdims=True)
    levels -= middle
    spread, slope = (np.einsum("bgw,bgw->bg", levels, x)[..., None] for x in (levels, groups))
    fitted = slope / np.maximum(spread, 1e-9)
    below = fitted * middle - groups.mean(-1, keepdims=True)
    fits = (spread > 0) & (below >= 0)  # the format has no negative offset
    step_unit, steps = _six_bits(np.where(fits, fitted, step))
    offset_unit, offsets = _six_bits(np.where(fits, below, offset))
    levels = _steps(groups + offset_unit * offsets, step_unit * steps, 15)

    units = np.hstack([step_unit, offset_unit])[..., 0].astype("<f2").view(np.uint8)
    s, o = (each.astype(np.uint8).reshape(-1, 2, 4).swapaxes(0, 1) for each in (steps, offsets))
    sixes = [s[0] | s[1] >> 4 << 6, o[0] | o[1] >> 4 << 6, s[1] & 15 | o[1] << 4]
    pairs = levels.astype(np.uint8).reshape(-1, 4, 2, 32)
    fours = (pairs[:, :, 0] | pairs[:, :, 1] << 4).reshape(-1, 128)
    return np.hstack([units, *sixes, fours], dtype=np.uint8).reshape(len(rows), -1)


def _six_bits(values: Floats) -> tuple[Floats, Floats]:
    unit = (values.max(1, keepdims=True) / 63).astype(np.float16).astype(np.float32)
    return unit, _steps(values, unit, 63)


def _steps(values: Floats, step: Floats, most: int) -> Floats:
    counted: Floats = values * np.divide(1, step, out=np.zeros_like(step), where=step > 0)
    return counted.round(out=counted).clip(0, most, out=counted)
