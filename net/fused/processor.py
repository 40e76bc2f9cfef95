"""What this processor can do."""

import re
from pathlib import Path

from resattn.launch.compiler import is_gcc_before


def processor_features() -> list[str]:
    """As Linux names them, such as avx2."""
    return _cpuinfo("flags").split()


def has_bfloat16() -> bool:
    """Whether the fused operators use its instruction, which GCC knows from 10 on."""
    return "avx512_bf16" in processor_features() and not is_gcc_before(10)


def bfloat16_pays() -> bool:
    """Only on AMD's processors is the instruction known to double the throughput of matrix products."""
    return has_bfloat16() and _cpuinfo("vendor_id") == "AuthenticAMD"


def _cpuinfo(name: str) -> str:
    return "".join(re.findall(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1])
