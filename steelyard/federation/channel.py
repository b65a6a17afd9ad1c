"""The `privacy.channel` section."""

from steelyard.federation.fields import Section


class Channel(Section):
    """Settings of `schedule: channel`."""
