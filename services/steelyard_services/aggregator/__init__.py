"""The regional aggregator. It holds no lasting state and never imports torch."""
