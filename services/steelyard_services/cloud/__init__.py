"""The cloud: it orders each step, steers the model and keeps the checkpoint."""
