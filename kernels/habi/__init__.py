"""Habi (Lu et al. 2025), as Dmitriy Gizlyk adapted it to trading: its world, its decisions and its learning."""
