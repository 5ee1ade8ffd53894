"""The shortcuts must give the answers of each release."""

from tests.system.shortcuts.test_differential import *  # noqa: F403
