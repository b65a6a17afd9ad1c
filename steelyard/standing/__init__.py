"""A federation that stays up: studies are asked for, approved and collected."""
