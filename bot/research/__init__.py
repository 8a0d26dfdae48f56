"""Work on files of bars, away from the daemon."""
