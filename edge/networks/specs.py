"""The networks that a recipe or a checkpoint can name."""

from edge.networks.cfgmnet import CFGMNetSpec

NetworkSpec = CFGMNetSpec
