"""Whether a net's matrix products run in bfloat16."""

import mxnet as mx

from resattn.base.errors import EngineError
from resattn.net.fused.processor import bfloat16_pays, has_bfloat16


def uses_bfloat16(option: bool | str, device: mx.Context) -> bool:
    """`option` is the value of `--bfloat16`."""
    if option == "auto":
        return device.device_type == "cpu" and bfloat16_pays()
    if option and device.device_type != "cpu":
        raise EngineError("--bfloat16 is for CPUs; on a GPU, use --float16")
    return bool(option)


def precision_notes(bfloat16: bool) -> list[str]:
    slow = "Without avx512_bf16 and GCC 10 or later, --bfloat16 gives the same rounding but is slower than float32"
    return [slow] if bfloat16 and not has_bfloat16() else []
