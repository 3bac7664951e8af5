"""Load a model, name its parts, plan batches, hook and pool."""
