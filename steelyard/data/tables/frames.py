"""Tables that Python callers hold in memory, as files that any reader can take."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from blake3 import blake3

from steelyard.core.files import PRIVATE, make_folder, write_file


def with_frames_saved(content: Any, folder: Path) -> Any:
    """`content`, with each pandas or Arrow table in it replaced by a private file in `folder`."""
    if isinstance(content, Mapping):
        return {key: with_frames_saved(item, folder) for key, item in content.items()}
    if isinstance(content, list | tuple):
        return [with_frames_saved(item, folder) for item in content]
    is_frame = hasattr(content, "__arrow_c_stream__") and hasattr(content, "columns")
    return _saved(content, folder) if is_frame else content


def _saved(frame: Any, folder: Path) -> Path:
    """Named by its content, so that a run resumes on the same rows and refuses others."""
    import pyarrow as pa

    from steelyard.data.tables.cells import text_of_arrow, text_of_pandas

    table = text_of_pandas(frame) if hasattr(frame, "iloc") else text_of_arrow(pa.table(frame))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    content = sink.getvalue().to_pybytes()
    path = make_folder(folder.absolute()) / f"table-{blake3(content).hexdigest(8)}.arrow"
    write_file(path, content, PRIVATE)
    return path
