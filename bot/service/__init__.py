"""The daemon: everything around the engine that has a clock, a socket or a process."""
