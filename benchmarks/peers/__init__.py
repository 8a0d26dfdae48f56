"""The same work, written as well as we can for other libraries."""
