"""Add a probe's direction to a model, and watch what it predicts."""
