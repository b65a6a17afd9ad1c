"""What the kinds of study share that add up rows in a few steps, and then do arithmetic."""
