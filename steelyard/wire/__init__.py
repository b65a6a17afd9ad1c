"""The wire format, TLS and streaming."""
