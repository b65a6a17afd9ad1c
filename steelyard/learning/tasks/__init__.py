"""From the `task` section to a module and each member's rows.

`folder` is always the folder of the federation file. Whatever decides the shape or the meaning of
a feature comes from that file or from public rows, so a silo's row affects only its own features.
"""

from typing import TYPE_CHECKING

from steelyard.lazy import exporting

if TYPE_CHECKING:
    from steelyard.learning.tasks.dataset import declare_rows, parameter_count
    from steelyard.learning.tasks.model_file import save_model
    from steelyard.learning.tasks.models import evaluate, open_task
    from steelyard.learning.tasks.rows import Testbed, public_test_rows, silo_rows
    from steelyard.learning.tasks.sources import hash_sources
    from steelyard.learning.tasks.staging import stage
else:
    __getattr__ = exporting(
        __name__,
        {
            "dataset": ["declare_rows", "parameter_count"],
            "model_file": ["save_model"],
            "models": ["evaluate", "open_task"],
            "rows": ["Testbed", "public_test_rows", "silo_rows"],
            "sources": ["hash_sources"],
            "staging": ["stage"],
        },
    )

__all__ = [
    "Testbed",
    "declare_rows",
    "evaluate",
    "hash_sources",
    "open_task",
    "parameter_count",
    "public_test_rows",
    "save_model",
    "silo_rows",
    "stage",
]
