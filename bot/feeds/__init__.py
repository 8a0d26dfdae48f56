"""Where bars come from: files and MQTT."""
