"""Training a PyTorch model."""
