"""The Q4_K writer, checked with the `gguf` package's own reader."""

import gguf
import numpy as np
import pytest

from turnout.models.providers.local import q4k

Type = gguf.GGMLQuantizationType


def read_back(rows):
    return gguf.dequantize(q4k.quantize(rows.astype(np.float32)), Type.Q4_K)


@pytest.mark.parametrize("seed", range(3))
def test_weights_come_back_closer_than_at_q4_0(seed):
    luck = np.random.default_rng(seed)
    rows = (luck.standard_t(5, (16, 768)) * luck.uniform(0.01, 0.1, (16, 1))).astype(np.float32)
    plain = gguf.dequantize(gguf.quantize(rows, Type.Q4_0), Type.Q4_0)
    assert (read_back(rows) - rows).std() < 0.9 * (plain - rows).std()


@pytest.mark.parametrize("value", [0, 0.25, -0.25])
def test_a_row_of_one_value_comes_back(value):
    assert read_back(np.full((1, 256), value)) == pytest.approx(value, abs=0.001)
