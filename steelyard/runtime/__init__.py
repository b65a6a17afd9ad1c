"""What long-running processes share: logs, metrics, health and stopping."""
