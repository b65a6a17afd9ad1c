"""What the cloud decides from released updates."""
