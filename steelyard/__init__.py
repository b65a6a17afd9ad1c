"""Private hierarchical federated learning."""
