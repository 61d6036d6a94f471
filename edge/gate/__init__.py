"""Scores a predictor, holds it against its budgets and reports the verdict."""
