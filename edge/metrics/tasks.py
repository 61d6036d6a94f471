"""The tasks that a recipe or a bundle can name."""

from edge.metrics.camouflage import Camouflage
from edge.metrics.small_target import SmallTarget
from edge.metrics.task import Task, TaskName

TASKS: dict[TaskName, Task] = {"small-target": SmallTarget(), "camouflage": Camouflage()}
