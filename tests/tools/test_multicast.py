"""What the multicast measure makes of the receivers' counts."""

import pytest

from tools.bench.multicast import figures_of


@pytest.mark.parametrize(
    ("received", "expected"),
    [
        ([10, 10], {"share": 1, "extra": 0, "rate": 5}),
        ([10, 0], {"share": 0.5, "extra": 0, "rate": 0}),
        ([14, 6], {"share": 0.8, "extra": 4, "rate": 3}),
        ([20, 20], {"share": 1, "extra": 20, "rate": 5}),
    ],
)
def test_a_frame_counts_once_and_only_if_every_receiver_has_it(received, expected):
    assert figures_of(10, received, seconds=2) == expected
