"""Which instructions the kernels may use on this processor."""

import os

from numba import config
from numba.core.codegen import get_host_cpu_features

# Best first. "portable" names no instruction: LLVM lowers its vectors to whatever the target has.
_LEVELS = {
    "avx512vnni": {"avx512vnni", "avx512bw"},
    "avxvnni": {"avxvnni", "avx2"},
    "avx2": {"avx2"},
    "portable": set(),
}

_listed = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(name[1:] for name in _listed.split(",") if name.startswith("+"))

USABLE_LEVELS = [level for level, needs in _LEVELS.items() if needs <= FEATURES]
ISA = os.environ.get("KNN_NUMBA_ISA") or USABLE_LEVELS[0]
if ISA not in USABLE_LEVELS:
    raise ValueError(f"KNN_NUMBA_ISA is {ISA!r}, but this processor offers only {USABLE_LEVELS}.")

if "avx512f" in FEATURES and ISA in ("avx512vnni", "portable"):
    REGISTER_BYTES, N_REGISTERS = 64, 32
elif "avx" in FEATURES:
    REGISTER_BYTES, N_REGISTERS = 32, 16
else:
    REGISTER_BYTES, N_REGISTERS = 16, 32 if "neon" in FEATURES else 16
