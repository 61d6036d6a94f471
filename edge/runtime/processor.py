"""Describes this machine's processor."""

import os
import platform
from pathlib import Path

# The instruction sets that change which INT8 kernels run, and so their results.
INT8_FEATURES = ("avx2", "avx_vnni", "avx512bw", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


def processor_name() -> str:
    source = Path("/proc/cpuinfo")
    lines = source.read_text().splitlines() if source.exists() else []
    info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    present = (info.get("flags") or info.get("Features", "")).split()
    features = ", ".join(feature for feature in INT8_FEATURES if feature in present)
    return f"{info.get('model name', platform.machine())} ({features})".removesuffix(" ()")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
