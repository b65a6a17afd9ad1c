"""The `task` section."""

from pydantic import Field

from steelyard.federation.fields import Section


class TaskSettings(Section):
    data: str | None = None
    """Testbed and simulator: one data set, dealt out to the silos."""
    components: int | None = Field(None, ge=1)
    """Keep this many principal components, fitted on the public rows."""
    skew: float = Field(0, ge=0, le=1)
    """Label skew between regions when dealing; 0 is IID."""
