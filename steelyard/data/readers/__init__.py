"""Data that is no table: arrays, images, and what a loader of the user's own gives."""
