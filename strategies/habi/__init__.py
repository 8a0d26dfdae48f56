"""Habi: a habitual prior proposes actions with stops and take-profits, and a critic picks one."""
