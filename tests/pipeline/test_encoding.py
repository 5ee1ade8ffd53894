"""Encodings that can be checked without a switch."""

import random

import pytest

from networking_fastsg.pipeline import openflow as of


@pytest.mark.parametrize("seed", range(30))
def test_port_masks_cover_exactly_their_range(seed):
    rng = random.Random(seed)
    low, high = sorted(rng.choice([0, 1, 1024, 65535, rng.randrange(65536)]) for _ in range(2))
    masks = list(of.port_masks(low, high))
    covered = [port for value, mask in masks for port in range(value, value + 0x10000 - mask)]
    assert covered == list(range(low, high + 1))
    assert all(value & mask == value for value, mask in masks)
    assert len(masks) <= 30
