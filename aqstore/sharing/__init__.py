"""Copy stores, whole or in part, between folders, zip files, S3, the Hub and HTTP servers."""
