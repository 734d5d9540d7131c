"""Asking the system what an Arm processor has. ``.ci/arm`` asks Linux itself, under qemu."""

import ctypes
import os
from functools import partial
from types import SimpleNamespace

import pytest

from knn_numba.runtime import cache, cpu
from knn_numba.runtime.arm_features import arm_features

DOTPROD, I8MM = b"hw.optional.arm.FEAT_DotProd", b"hw.optional.arm.FEAT_I8MM"
# As <sys/sysctl.h> declares it.
SYSCTLBYNAME = ctypes.CFUNCTYPE(
    *(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int)),
    *(ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p, ctypes.c_size_t),
)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        pytest.param({}, set(), id="a macOS that lacks the names"),
        pytest.param({DOTPROD: 1, I8MM: 0}, {"dotprod"}, id="M1"),
        pytest.param({DOTPROD: 1, I8MM: 1}, {"dotprod", "i8mm"}, id="M2"),
    ],
)
def test_macos_is_asked_by_sysctl(values, expected, monkeypatch):
    @SYSCTLBYNAME
    def sysctlbyname(name, value, size, new_value, new_size):
        if name not in values or size[0] < 4 or new_value or new_size:
            return -1
        value[0] = values[name]
        return 0

    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert arm_features("darwin") == {"neon", *expected}


def test_another_system_is_taken_for_plain_armv8():
    assert arm_features("win32") == {"neon"}


@pytest.mark.skipif("EXPECTED_ISA" not in os.environ, reason=".ci/arm names the level to expect")
def test_the_emulated_processor_gets_its_best_level():
    assert cpu.ISA.name == os.environ["EXPECTED_ISA"]


@pytest.mark.parametrize(
    ("features", "best", "instruction"),
    [
        ({"neon"}, "neon", ""),
        ({"neon", "dotprod"}, "dotprod", "sdot"),
        ({"neon", "dotprod", "i8mm"}, "i8mm", "smmla"),
    ],
)
def test_the_best_level_is_chosen_and_a_lower_one_may_be(features, best, instruction):
    choose = partial(cpu._choose, features=frozenset(features))
    assert (choose(None).name, choose(None).byte_product) == (best, instruction)
    assert [choose(name).name for name in ("neon", "portable")] == ["neon", "portable"]
    with pytest.raises(ValueError, match=f"offers only \\['{best}'"):
        choose("avx2")


def test_kernels_are_cached_apart_for_each_level():
    """LLVM's name and features, which are the rest of the key, can be the same for two levels."""
    assert cpu.ISA in cache._TOOLCHAIN
    assert len(set(map(repr, cpu.INSTRUCTION_SETS))) == len(cpu.INSTRUCTION_SETS)
