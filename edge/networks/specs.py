"""The networks that a recipe or a checkpoint can name."""

from typing import Annotated

from pydantic import Field

from edge.networks.cfgmnet import CFGMNetSpec
from edge.networks.fmnet import FMNetSpec

NetworkSpec = Annotated[CFGMNetSpec | FMNetSpec, Field(discriminator="kind")]
