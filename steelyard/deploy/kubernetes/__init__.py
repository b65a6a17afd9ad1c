"""A stack as a kustomize base."""
