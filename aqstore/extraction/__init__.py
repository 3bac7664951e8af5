"""Drive segments of prompts through a model into a store."""
