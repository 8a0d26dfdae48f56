"""The CPU: explicit vectors across rows, and threads across candidates."""
