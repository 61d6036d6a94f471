"""`edge eval`: scores a checkpoint, an ONNX file or a bundle on labelled frames."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edge.data.cases import read_cases
from edge.errors import EdgeError
from edge.files import write_whole
from edge.gate.evaluation import Evaluation, evaluate_cases
from edge.gate.pictures import Gallery
from edge.gate.scoring import noisy_cases
from edge.pipeline.subjects import Paths, ScoringOptions, Split, load_frames, open_subject
from edge.progress import say, tracked
from edge.settings import validate

PAGE_MARK = b'<meta name="generator" content="edge eval">'


def evaluate(
    model: str | Path,
    data: Paths = (),
    *,
    split: Split = "test",
    classes: str | Sequence[str] = (),
    empty: Paths = (),
    snr: Sequence[float] = (),
    report: str | Path | None = None,
    overwrite: bool = False,
    **model_options: Any,
) -> Evaluation:
    """Scores a checkpoint, an ONNX file or a bundle on labelled frames, as `edge eval` does.

    Each keyword is the option of the same name. `model_options` are `graph`, `threshold`, `size` as (width, height),
    `window`, `polarity`, and for an ONNX file `mean`, `std`, `fit`, `output`, `output_name` and `task`.
    """
    values = {"data": data, "split": split, "classes": classes, "empty": empty, **model_options}
    options = validate(ScoringOptions, values, "The options")
    page = None if report is None else _page_path(Path(report), overwrite)
    frames = load_frames(options)
    gallery = Gallery() if page else None
    with open_subject(model, frames, options) as subject:
        clean = evaluate_cases(subject, read_cases(tracked(frames.samples, "Scoring")), gallery)
        noisy = {}
        for decibels in snr:
            cases = read_cases(tracked(frames.samples, f"Scoring at {decibels:g} dB"))
            noisy[f"{decibels:g}"] = evaluate_cases(subject, noisy_cases(cases, decibels))
    evaluation = replace(clean, snr=noisy)
    if page and gallery:
        from edge.gate.page import render_evaluation  # Its libraries take longer to load than a small set to score.

        write_whole(page, render_evaluation(evaluation, subject, gallery))
        say(f"Report: {page}")
    return evaluation


def _page_path(report: Path, overwrite: bool) -> Path:
    """Only a web page is ever replaced, and unless told otherwise only one that `edge eval` wrote."""
    page = report / "report.html" if report.is_dir() or not report.suffix else report
    if page.suffix.lower() not in (".html", ".htm"):
        raise EdgeError(f"The report is a web page, and {report} is not named like one. End its name with .html.")
    if page.exists() and not overwrite and PAGE_MARK not in page.read_bytes():
        raise EdgeError(f"{page} exists, and `edge eval` did not write it. Give another name, or --overwrite.")
    return page
