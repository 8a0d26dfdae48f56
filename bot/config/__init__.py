"""The YAML config: its schema, and reading it with errors that name the file, the key and the fix."""
