"""The deterministic core that backtests and the daemon share. It does no I/O and reads no clock."""
