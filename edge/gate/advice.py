"""What to try after a failed gate."""

from edge.bundle.manifest import Manifest
from edge.metrics.checks import Check
from edge.targets import Precision


def advice_for(
    checks: list[Check], manifest: Manifest, precision: Precision, stages: dict[str, dict[str, float]]
) -> list[str]:
    advice = [_advice(check, manifest, precision, stages) for check in checks if not check.passed]
    return list(dict.fromkeys(advice))


def _advice(check: Check, manifest: Manifest, precision: Precision, stages: dict[str, dict[str, float]]) -> str:
    wider = "fp16" if precision == "int8" and manifest.target.is_nvidia else "fp32"
    if check.name == "finite":
        return "The output is not finite. Calibrate on frames as bright as these, or use --precision fp32."
    if check.name in ("min_fps", "max_p99_ms"):
        return "It is too slow. Prune with --keep, match --size to the frames, or check the board's power mode."
    if check.is_floor and stages["reference"].get("targets") == 0:
        missing = "The reference detects nothing in" if manifest.data.kind == "unlabelled" else "There is no target in"
        return f"{missing} the test frames, so a blind engine would pass. Add frames that show targets."
    if check.is_floor and stages["reference"][check.name.removeprefix("min_")] < check.limit:
        if manifest.models["reference"].name.lower().endswith(".onnx"):
            return (
                "The model already fails in FP32, so its preprocessing options are probably wrong. "
                "Check --mean, --std, --fit and --output against its training code."
            )
        return (
            "The model already fails in FP32. Check --polarity, --window and --threshold, "
            "or fine-tune it on this sensor with `edge train --from`."
        )
    if check.scope.startswith("total"):
        return "Pruning and quantization together cost too much. Raise --keep, or fine-tune for longer."
    if precision == "fp32":
        return "Even FP32 differs from the reference in this runtime. Try another --target or runtime version."
    return f"Quantization costs too much. Add frames like the ones that changed, or use --precision {wider}."
