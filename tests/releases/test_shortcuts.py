"""The shortcuts must give the answers of each release."""

from tests.shortcuts.test_differential import *  # noqa: F403
