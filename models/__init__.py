"""Model recipes, weights and model cards."""
