"""What an Arm processor offers, according to the operating system.

LLVM's own detection misses the int8 dot-product instructions on Linux, and even NEON on macOS.
"""

import ctypes
import sys
from typing import Any, NamedTuple

_AT_HWCAP, _AT_HWCAP2 = 16, 26  # Entries of Linux's auxiliary vector.


class _Feature(NamedTuple):
    name: str  # LLVM's name for the feature.
    entry: int  # Linux reports the feature in this entry of the auxiliary vector, at this bit.
    bit: int
    sysctl: bytes  # macOS has had these names since version 12.


_OPTIONAL = (
    _Feature("dotprod", _AT_HWCAP, 20, b"hw.optional.arm.FEAT_DotProd"),
    _Feature("i8mm", _AT_HWCAP2, 13, b"hw.optional.arm.FEAT_I8MM"),
)


def _linux_has(feature: _Feature, libc: Any) -> bool:
    libc.getauxval.restype = ctypes.c_ulong
    return bool(libc.getauxval(ctypes.c_ulong(feature.entry)) >> feature.bit & 1)


def _macos_has(feature: _Feature, libc: Any) -> bool:
    """Ask sysctl. For a missing feature it either does not know the name or gives the value 0."""
    value = ctypes.c_int()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    failed = libc.sysctlbyname(
        feature.sysctl, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return not failed and value.value != 0


def arm_features(system: str = sys.platform) -> frozenset[str]:
    """Return LLVM's names for this processor's features. Every AArch64 processor has NEON."""
    has = {"linux": _linux_has, "darwin": _macos_has}.get(system)
    found = [each.name for each in _OPTIONAL if has and has(each, ctypes.CDLL(None))]
    return frozenset(["neon", *found])
