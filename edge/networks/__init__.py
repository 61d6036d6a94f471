"""CFGMNet, FMNet and the blocks they share."""
