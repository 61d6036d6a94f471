"""The report in plain sentences. The page and the terminal both begin with these."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from edge.bundle.manifest import Manifest
from edge.gate.evaluation import Evaluation
from edge.gate.evidence import LEAST_RECORDINGS
from edge.gate.report import Answer, Candidate, Report, Unchecked
from edge.metrics.checks import Check
from edge.metrics.tasks import TASKS
from edge.targets import Precision

MOST_FAILURES_NAMED = 2
FAILURES = {
    "finite": "Its output is not a finite number on {} frames",
    "miou": "Its overlap with the targets (mIoU) is {} points under the original model's",
    "agreement_miou": "Its outlines differ from the original model's by {}%",
    "lost": "It loses {} targets that the original model finds",
    "fa": "Its false alarms cover {} pixels per million more than the original model's",
    "false_alarms": "It raises {} more false alarms than the original model",
    "min_pd": "It finds {}% of the targets",
    "min_miou": "Its overlap with the targets (mIoU) is {}%",
    "max_coverage": "It flags {}% of all pixels with no known target there",
    "max_stray_detections": "It raises {} false alarms a frame",
    "max_detections": "It makes {} detections a frame",
    "min_fps": "It runs at {} frames a second",
    "max_p99_ms": "The slowest 1% of frames take {} ms",
}
FINDS, FALSE_ALARMS = "What does it find and miss?", "How often does it raise a false alarm?"


def answers_for(report: Report) -> tuple[Answer, ...]:
    texts = {"Can I ship this?": _shipping(report)}
    if report.task == "camouflage":
        texts["How well does it outline objects?"] = _outlines(report)
    elif report.data.kind == "unlabelled":
        texts[FINDS] = _agreement(report)
        texts[FALSE_ALARMS] = _extra_detections(report)
    else:
        texts[FINDS] = _found_beside_fp32(report)
        texts[FALSE_ALARMS] = _alarms_beside_fp32(report)
    texts["How fast is it?"] = _speed(report)
    texts["What should I do next?"] = " ".join(report.advice or _next_steps(report))
    return tuple(Answer(question=question, text=text) for question, text in texts.items())


def evaluation_answers(evaluation: Evaluation) -> list[Answer]:
    if evaluation.task == "camouflage":
        return []
    metrics = evaluation.metrics
    texts = {
        FINDS: _found(metrics, evaluation.frames, evaluation.recordings),
        FALSE_ALARMS: _alarms(metrics, evaluation.frames),
    }
    if metrics["false_tracks_per_minute"] is not None:
        texts["How good are its tracks?"] = _tracks(metrics)
    return [Answer(question=question, text=text) for question, text in texts.items()]


def notes_for(report: Report, manifest: Manifest) -> tuple[str, ...]:
    notes = [report.data.caveat]
    if report.data.left_out:
        notes.append(f"Left out, since the model has seen them: {counted(report.data.left_out, 'frame')}.")
    if (report.data.test_frames or 0) > report.frames["test"]:
        sample = f"{report.frames['test']:,} of the {report.data.test_frames:,} test frames"
        notes.append(f"Video is cut to short runs, so the gate scored {sample}. The eval command scores them all.")
    if report.data.trained_on:
        notes.append(
            "The model was trained on these frames. Add new ones: it may drift more on scenes that it finds hard."
        )
    for precision, candidate in report.candidates.items():
        if precision != report.precision:
            notes.append(candidate.error or _given_up(report, precision, candidate))
    if report.precision == "int8":
        notes.append(manifest.search_note)
    return tuple(note for note in notes if note)


def _found(metrics: Mapping[str, Any], frames: int, recordings: Sequence[Mapping[str, Any]]) -> str:
    found, targets = metrics["found"], metrics["targets"]
    if not targets:
        return f"Nothing is known: there is no target in the {counted(frames, 'frame')}."
    text = (
        f"It finds {found:,} of the {counted(targets, 'target')} in {counted(frames, 'frame')} "
        f"({_percent(metrics['pd'])}) and misses {targets - found:,}."
    )
    worst = recordings[0]
    if len(recordings) > 1 and worst["pd"] is not None and worst["pd"] < metrics["pd"]:
        text += f" In the worst of {len(recordings)} recordings it finds {_percent(worst['pd'])}."
    return text


def _alarms(metrics: Mapping[str, Any], frames: int) -> str:
    alarms, each_minute = metrics["false_alarms"], metrics["false_alarms_per_minute"]
    if not alarms:
        return f"Never in {counted(frames, 'frame')}."
    rate = _rate(metrics["false_alarms_per_frame"], each_minute)
    return f"{counted(alarms, 'time')} in {counted(frames, 'frame')}: {rate}."


def _rate(each_frame: float, each_minute: float | None) -> str:
    rate = f"{rounded(each_frame)} a frame"
    return rate if each_minute is None else f"{rate}, or {rounded(each_minute)} a minute"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float) -> str:
    """Shows about two digits, and never an exponent."""
    if not value or abs(value) >= 10:
        return f"{value:,.0f}"
    return f"{value:.{1 - math.floor(math.log10(abs(value)))}f}".rstrip("0").rstrip(".")


def limit_text(report: Report, check: Check | Unchecked) -> str:
    return f"{'at least' if check.is_floor else 'at most'} {report.shown(check.limit)}"


def check_name(check: Check) -> str:
    """The label, with the frames and the baseline wherever they are not the usual ones."""
    return check.label + _remarks(check)


def _remarks(check: Check) -> str:
    remarks = [{"dim": "dim views", "unlabelled": "unlabelled frames"}[kind] for kind in check.frames]
    if check.against == "total":
        remarks.append("pruning included")
    return f" ({', '.join(remarks)})" if remarks else ""


def _shipping(report: Report) -> str:
    if report.status == "failed":
        return f"No. {_failures(report, [check for check in report.checks if not check.passed])}."
    if report.data.kind == "demo":
        return "Not yet. It passes, but only on generated scenes."
    if report.status == "simulated":
        return "Not yet. It passes in a simulation on this computer, and must still be verified on the device."
    if report.data.kind == "unlabelled":
        opening = "Only if you trust the original model on these scenes. The engine agrees with it within the budgets"
    else:
        opening = "Yes, if the figures below suit your task. The engine matches the original model within the budgets"
    if report.evidence == "sufficient":
        return f"{opening}, and the evidence is sufficient."
    return f"{opening}, but the evidence is insufficient to rule out a small loss."


def _failures(report: Report, failures: Sequence[Check]) -> str:
    named = [_failure(report, check) for check in failures[:MOST_FAILURES_NAMED]]
    if len(failures) > len(named):
        named.append(f"It fails {counted(len(failures) - len(named), 'more check')}")
    return ". ".join(named)


def _failure(report: Report, check: Check) -> str:
    sentence = FAILURES.get(check.name, check.label + ": {}").format(report.shown(check.value))
    if check.name == "finite":
        return sentence
    return f"{sentence}{_remarks(check)}, where the budget is {limit_text(report, check)}"


def _found_beside_fp32(report: Report) -> str:
    engine, reference = report.stages["engine"], report.stages["reference"]
    text = _found(engine, report.frames["test"], report.recordings)
    if engine["targets"]:
        text += f" The original model finds {reference['found']:,}."
    if report.long_runs and report.long_runs.pd is not None:
        text += f" On long runs of video, FP32 finds {_percent(report.long_runs.pd)}."
    return text


def _alarms_beside_fp32(report: Report) -> str:
    engine, frames, long_runs = report.stages["engine"], report.frames["test"], report.long_runs
    if long_runs:
        rate = _rate(long_runs.false_alarms_per_frame, long_runs.false_alarms_per_minute)
        text = f"About {rate}, as FP32 does in {counted(long_runs.frames, 'frame')} of video."
        text += f" In the gate's {counted(frames, 'frame')}, the engine raises {engine['false_alarms']:,}."
    else:
        text = _alarms(engine, frames)
    text += f" The original model raises {report.stages['reference']['false_alarms']:,}."
    for check in report.checks:
        if check.name == "max_false_alarms":
            text += (
                f" {check.label} on all the test data: {rounded(check.value)}, where you allow {check.limit:g}."
                f" That limit set the threshold to {report.threshold:g}."
            )
    return text


def _agreement(report: Report) -> str:
    engine = report.stages["engine"]
    return (
        f"Unknown without labels. The engine repeats {engine['found']:,} of the {engine['targets']:,} detections "
        f"that the original model makes in {counted(report.frames['test'], 'frame')}."
    )


def _extra_detections(report: Report) -> str:
    extra = counted(int(report.stages["engine"]["false_alarms"] or 0), "detection")
    return f"Unknown without labels. The engine makes {extra} that the original model does not."


def _tracks(metrics: Mapping[str, Any]) -> str:
    text = f"It starts {rounded(metrics['false_tracks_per_minute'])} false tracks a minute."
    if metrics["track_coverage"] is None:
        return text
    return (
        f"{text} Targets have a track on them {_percent(metrics['track_coverage'])} of the time, "
        f"with {metrics['tracks_per_target']:.1f} tracks for each target."
    )


def _outlines(report: Report) -> str:
    engine, reference = (report.stages[stage]["s_measure"] for stage in ("engine", "reference"))
    text = f"Its S-measure on {counted(report.frames['test'], 'frame')} is {engine:.3f}, where 1 is a perfect outline."
    if report.data.kind == "unlabelled":
        return f"{text} With no labels, this is agreement with FP32."
    return f"{text} The original model's is {reference:.3f}."


def _speed(report: Report) -> str:
    if report.speed is None:
        limits = [f" {limit.label}, {limit_text(report, limit)}: not checked yet." for limit in report.not_checked]
        text = "Not measured yet. That takes a working engine on the device." + "".join(limits)
    else:
        timing, (width, height) = report.speed.end_to_end, report.speed.frame_size
        text = (
            f"{rounded(timing.fps)} frames a second at {width}x{height}. A frame takes {rounded(timing.p50_ms)} ms, "
            f"and 99% take under {rounded(timing.p99_ms)} ms."
        )
        if report.speed.worst_case:
            text += f" In the slowest kind of scene it is {rounded(report.speed.worst_case.fps)} frames a second."
    if report.multiply_add_shares:
        shares = [f"{_percent(share)} in {name.upper()}" for name, share in report.multiply_add_shares.items()]
        text += f" Multiply-adds: {', '.join(shares)}."
    return text


def _next_steps(report: Report) -> list[str]:
    if report.data.kind == "demo":
        return ["Build again with your own frames, as --data or --unlabelled."]
    steps = []
    if report.status == "simulated":
        steps.append("Run `edge deploy`, or copy the bundle to the device and run `edge verify` there.")
    if report.data.kind == "unlabelled":
        steps.append("Label some frames and give them as --data, to learn what it really finds.")
    elif report.evidence == "insufficient":
        steps.append(_more_evidence(report))
    return steps or ["Use it, with `edge run` or `edge deploy`."]


def _more_evidence(report: Report) -> str:
    noun = TASKS[report.task].unit.removesuffix("s")
    missing = report.targets_needed - report.basis.objects
    about = round(missing, 2 - len(str(missing)))
    text = f"To be sure of the budgets, label about {counted(about, f'more test {noun}')}."
    if report.basis.recordings < min(report.frames["test"], LEAST_RECORDINGS):
        return f"{text} They must come from other recordings: an object counts once in each."
    if report.basis.recordings < report.frames["test"]:
        return f"{text} An object counts once in each recording, so these frames hold {report.basis.objects:,}."
    return text


def _given_up(report: Report, precision: Precision, candidate: Candidate) -> str | None:
    if not candidate.failures:
        return None
    frames = "tune" if candidate.holds_on_test is None else "test"
    text = f"{precision.upper()} fails on the {frames} frames. {_failures(report, candidate.failures[:1])}."
    chosen_ms = report.candidates[report.precision].p50_ms
    if report.status == "failed":
        return None if candidate.holds_on_test is False else text
    if frames == "tune" and report.candidates[report.precision].holds_on_tune is False:
        return f"{text} {report.precision.upper()} fails there too, and is used since it passes on the test frames."
    text += f" So {report.precision.upper()} is used"
    if not candidate.p50_ms or not chosen_ms:
        return f"{text}. What that costs in speed can be measured only on the device."
    return f"{text}, whose forward pass takes {rounded(chosen_ms)} ms in place of {rounded(candidate.p50_ms)} ms."


def _percent(value: float) -> str:
    """Never rounds to all or nothing."""
    return f"{value:.0f}%" if value in (0, 100) or 1 <= value <= 99 else f"{min(max(value, 0.1), 99.9):.1f}%"
