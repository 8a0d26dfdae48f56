"""Trend and carry rules that need no training: the baseline that a learner has to beat."""
