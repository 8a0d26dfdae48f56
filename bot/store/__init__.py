"""What lasts across restarts: the journal and the model files."""
