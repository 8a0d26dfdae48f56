"""Bars in, model out; model and bars in, target out.

Modules of settings import no numba, so that commands which only read a config start at once.
"""
