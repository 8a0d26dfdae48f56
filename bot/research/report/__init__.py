"""A backtest as one HTML page that needs no network."""
