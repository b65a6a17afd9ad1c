"""From rows to a model's inputs and targets, fitted on public rows only."""
