"""The instruction sets that kernels can use, one record each, and the choice among them."""

import os
from typing import NamedTuple

from llvmlite import binding

from knn_numba.runtime.arm_features import arm_features
from knn_numba.runtime.numba_internals import target_features


class InstructionSet(NamedTuple):
    """All that kernels know of a processor.

    An x86 instruction is given as the name of an LLVM intrinsic. An Arm instruction is given by its
    mnemonic, and `neon` has the assembly. An empty string means that there is no such instruction.
    """

    name: str  # As KNN_NUMBA_ISA gives it.
    features: tuple[str, ...]  # The processor must have all of these LLVM features.
    register_bytes: int
    # The width of brute force's tile: the registers of totals that it keeps for each of 6 queries.
    panel_registers: int
    byte_dot: str = ""  # Adds four products of bytes to each int32 lane.
    byte_pair_dot: str = ""  # Puts the sum of two products of bytes in each int16 lane.
    # Multiplies int16 lanes, and adds each pair of products into an int32 lane.
    add_pairs: str = ""
    byte_matrix: str = ""  # Adds the product of a 2 x 8 and an 8 x 2 matrix to four int32 lanes.
    byte_differences: str = ""  # Takes the absolute differences of bytes.
    compresses: bool = False  # Whether one instruction packs the chosen lanes of a register.

    @property
    def byte_product(self) -> str:
        """The instruction of the int8 tile, if there is one."""
        return self.byte_matrix or self.byte_dot or self.byte_pair_dot

    @property
    def multiplies_bytes(self) -> bool:
        return bool(self.byte_product)

    @property
    def is_arm(self) -> bool:
        return "neon" in self.features


_AVX2 = InstructionSet(
    "avx2",
    ("avx2",),
    register_bytes=32,
    panel_registers=2,
    byte_pair_dot="llvm.x86.avx2.pmadd.ub.sw",
    add_pairs="llvm.x86.avx2.pmadd.wd",
    byte_differences="llvm.x86.avx2.psad.bw",
)
_AVX512 = InstructionSet("portable", ("avx512f",), 64, panel_registers=4, compresses=True)
# The tile's totals take 24 of Arm's 32 registers. The other 8 hold the rows' and queries' values.
_ARM = InstructionSet("portable", ("neon",), register_bytes=16, panel_registers=4)
_NEON = _ARM._replace(name="neon", byte_differences="uabd")
_DOTPROD = _NEON._replace(name="dotprod", features=("neon", "dotprod"), byte_dot="sdot")

# The best comes first. "portable" names no instruction, and leaves its vectors to LLVM.
INSTRUCTION_SETS = (
    _AVX512._replace(
        name="avx512vnni",
        features=("avx512vnni", "avx512bw"),
        byte_dot="llvm.x86.avx512.vpdpbusd.512",
        byte_differences="llvm.x86.avx512.psad.bw.512",
    ),
    _AVX2._replace(name="avxvnni", features=("avxvnni",), byte_dot="llvm.x86.avx512.vpdpbusd.256"),
    _AVX2,
    _AVX512,
    InstructionSet("portable", ("avx",), register_bytes=32, panel_registers=2),
    _DOTPROD._replace(name="i8mm", features=("neon", "dotprod", "i8mm"), byte_matrix="smmla"),
    _DOTPROD,
    _NEON,
    _ARM,
    InstructionSet("portable", (), register_bytes=16, panel_registers=2),
)

FEATURES = target_features()
if binding.get_process_triple().startswith(("aarch64", "arm64")):
    FEATURES |= arm_features()


def _choose(name: str | None, features: frozenset[str]) -> InstructionSet:
    usable = [each for each in INSTRUCTION_SETS if features.issuperset(each.features)]
    names = list(dict.fromkeys(each.name for each in usable))
    if name and name not in names:
        raise ValueError(f"KNN_NUMBA_ISA is {name!r}, but this processor offers only {names}.")
    return next(each for each in usable if each.name == (name or names[0]))


ISA = _choose(os.environ.get("KNN_NUMBA_ISA"), FEATURES)
