"""What to try after a failed gate."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge.bundle.manifest import Manifest
from edge.metrics.checks import Check
from edge.targets import Precision

SPEED_CHECKS = "min_fps", "max_p99_ms"
# No small-target mask or working model marks more of the pixels than these shares.
MOST_LABELLED_SHARE, MOST_FLAGGED_SHARE = 0.25, 0.5


@dataclass(frozen=True)
class Facts:
    """What is known about a failure, besides the checks."""

    manifest: Manifest
    precision: Precision
    fp32_failures: frozenset[str]  # The FP32 reference fails these floors too.
    has_targets: bool
    labelled_share: float  # The labels mark this share of the pixels.
    flagged_share: float  # The FP32 reference flags this share.


def advice_for(checks: Sequence[Check], facts: Facts) -> list[str]:
    """Dim views get advice of their own only if nothing else fails."""
    failures = [check for check in checks if not check.passed]
    telling = [check for check in failures if "dim" not in check.frames] or failures
    return list(dict.fromkeys(_advice(check, facts) for check in telling))


def _advice(check: Check, facts: Facts) -> str:
    if check.name == "finite":
        return "The output is not finite. Calibrate on frames as bright as these, or use --precision fp32."
    if check.name in SPEED_CHECKS:
        return "It is too slow. Prune with --keep, match --size to the frames, or check the board's power mode."
    if check.name == "max_false_alarms":
        return (
            f"The threshold that suits the tune frames gives {check.value:.3g} on the test frames, so that is what is "
            "reachable. Raise --max-false-alarms, or fine-tune on these scenes with `edge train --from`."
        )
    if check.name in facts.fp32_failures:
        return _fp32_advice(facts)
    if check.against == "total" or (check.against == "absolute" and facts.precision == "fp32"):
        return "Pruning and quantization together cost too much. Raise --keep, or fine-tune for longer."
    if facts.precision == "fp32":
        return "Even FP32 differs from the reference in this runtime. Try another --target or runtime version."
    wider = facts.manifest.target.float_precision if facts.precision == "int8" else "fp32"
    if "dim" in check.frames:
        return (
            f"Quantization costs too much on dim frames. Add dark and flat training frames, or use --precision {wider}."
        )
    return f"Quantization costs too much. Add frames like the ones that changed, or use --precision {wider}."


def _fp32_advice(facts: Facts) -> str:
    """Names the likeliest reason why the model fails before it is quantized."""
    manifest = facts.manifest
    is_labelled, is_onnx = manifest.data.kind != "unlabelled", manifest.models["reference"].is_onnx
    if not facts.has_targets:
        missing = "There is no target in" if is_labelled else "The reference detects nothing in"
        return f"{missing} the test frames, so a blind engine would pass. Add frames that show targets."
    if is_labelled and facts.labelled_share > MOST_LABELLED_SHARE:
        return (
            f"The labels mark {facts.labelled_share:.0%} of all pixels as targets, so the masks are probably inverted "
            "or misread. Save them with the background as 0."
        )
    if is_onnx and facts.flagged_share > MOST_FLAGGED_SHARE:
        return (
            f"The model flags {facts.flagged_share:.0%} of all pixels already in FP32, so its output or input scale "
            "is probably read wrongly. Check --output and --output-name, then --mean and --std."
        )
    if is_onnx:
        advice = (
            "The model already fails in FP32, so its preprocessing options are probably wrong. "
            "Check --mean, --std, --fit and --output against its training code."
        )
    else:
        advice = (
            "The model already fails in FP32. Check --polarity, --window and --threshold, "
            "or fine-tune it on this sensor with `edge train --from`."
        )
    if manifest.task == "small-target" and _is_rescaled(manifest):
        width, height = manifest.preprocessing.size
        advice += (
            f" Frames are resized to {width}x{height}, which blurs small targets: check --size, or try --fit native."
        )
    if is_labelled:
        advice += " See in the report's pictures that the masks or boxes lie on the targets."
    return advice


def _is_rescaled(manifest: Manifest) -> bool:
    return manifest.preprocessing.fit == "resize" and manifest.data.frame_size != manifest.preprocessing.size
