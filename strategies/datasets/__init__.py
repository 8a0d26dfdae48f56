"""Rows of inputs with what happened next: labels, splits by time, and Kohonen sampling."""
