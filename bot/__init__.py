"""The daemon, its engine, and the commands around them."""
