"""Pure scoring: arrays and boxes in, numbers out."""
