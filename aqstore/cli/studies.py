"""The commands that run a whole study, and make its prompts."""
