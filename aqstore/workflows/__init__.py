"""Jobs that span packages: merge stores, label them, and hold them to their model."""
