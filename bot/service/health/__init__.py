"""Tells how the daemon is doing: `status`, the health monitor, and the gauges that Prometheus scrapes."""
