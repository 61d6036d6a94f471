"""Bridges to the gate's interface until all of it has landed."""
import inspect
from edge.bundle.manifest import Manifest
from edge.gate import verify as gate_verify
from edge.metrics.tasks import TASKS
from edge.pipeline.frames import Frames
from edge.runtime.predictor import Predictor

try:
    from edge.gate.judge import TuneJudge as _Judge
    def TuneJudge(task, *rest):
        wants_name = "TaskName" in str(list(inspect.signature(_Judge).parameters.values())[0].annotation) or "Literal" in str(list(inspect.signature(_Judge).parameters.values())[0].annotation)
        return _Judge(task if wants_name else TASKS[task], *rest)
except ModuleNotFoundError:
    class TuneJudge:
        def __init__(self, *parts):
            self.parts = parts
        def passes(self, graph):
            from edge.gate.trial import run_trial
            task, validation, runtime, preprocessing, threshold, budgets = self.parts
            with runtime.load(runtime.compile(graph)) as backend:
                trial = run_trial(TASKS[task], Predictor(backend, preprocessing, threshold), validation.cases("tune", "Tune"))
            return trial.holds_quantization(budgets)
try:
    from edge.pipeline.operating_point import choose_operating_point
except ModuleNotFoundError:
    def choose_operating_point(*_):
        return None

def _call(function, *arguments):
    return function(*arguments[: len(inspect.signature(function).parameters)])

def gather(*arguments):
    return _call(Frames.gather, *arguments)

def verify(*arguments):
    return _call(gate_verify.verify, *arguments)

def manifest_of(**fields):
    return Manifest(**{name: value for name, value in fields.items() if name in Manifest.model_fields})
