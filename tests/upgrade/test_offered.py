"""What the release offered to configuration files is still there, with the same defaults."""

import pytest

from tests.upgrade import offered


@pytest.fixture(scope="module")
def offers(released, current):
    return [version.python(offered.__file__) for version in (released, current)]


@pytest.mark.parametrize("kind", ["entry points", "options", "policies"])
def test_names_and_defaults_are_kept(offers, kind):
    before, now = (offer[kind] for offer in offers)
    assert before
    assert {name: value for name, value in now.items() if name in before} == before
