"""The cloud and the regional aggregator."""
