"""The networks that a recipe or a checkpoint can name."""

from typing import Annotated

from pydantic import Field

from edge.networks.cfgmnet import CFGMNetSpec
from edge.networks.fmnet import FMNetSpec
from edge.networks.sparse import SparseSpec

NetworkSpec = Annotated[CFGMNetSpec | SparseSpec | FMNetSpec, Field(discriminator="kind")]
