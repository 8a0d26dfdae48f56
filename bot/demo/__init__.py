"""The real daemon on an embedded MQTT broker and an invented market."""
