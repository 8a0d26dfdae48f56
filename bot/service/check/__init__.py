"""Runs `habibot check`: it tries each thing that the daemon will need, without changing its state."""
