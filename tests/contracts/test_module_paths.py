"""Module paths that are held in strings, where a rename would go unnoticed."""

from importlib import import_module

import pytest

import hesper_typed as ht
from hesper_typed.contracts.checked import _INTERNAL
from hesper_typed.tensor.expect import _WRAPPING_PACKAGES


@pytest.mark.parametrize("path", [*_INTERNAL, *_WRAPPING_PACKAGES])
def test_a_path_names_a_package(path):
    assert import_module(path.rstrip(".")).__file__.endswith("__init__.py")


def test_expect_sees_past_the_librarys_frames_to_its_caller():
    def function(n):
        return ht.ones(2).expect("n")

    assert function(2).shape == (2,)
    with pytest.raises(ht.ShapeError, match="n is 3, not 2"):
        function(3)
