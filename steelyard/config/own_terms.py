"""What one silo's table does in its own way."""

from pydantic import Field

from steelyard.config.fields import Section
from steelyard.config.task import DateOrder, Encoding, Words


class OwnTerms(Section):
    encoding: Encoding | None = None
    """Of its table, in place of `task.encoding`."""
    date_order: DateOrder | None = None
    """Of its table, in place of `task.date_order`."""
    columns: dict[str, str] = Field(default_factory=dict)
    """By the federation's name for a column: its own."""
    categories: dict[str, dict[str, Words]] = Field(default_factory=dict)
    """By the federation's names for a column and for a category or class: its own words."""
