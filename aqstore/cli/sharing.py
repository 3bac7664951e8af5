"""The commands that copy stores."""
