"""A testbed's folder, and what it and each of its studies were made from."""

import json
from pathlib import Path

from steelyard.config import Federation, parse_federation, render_federation
from steelyard.config.loading import render_study, with_study_file
from steelyard.core.errors import InputError, StorageError
from steelyard.core.files import PRIVATE, read_file, write_file
from steelyard.data.sources import hash_sources
from steelyard.membership import bundle

SOURCE = "provisioned.yaml"
"""The file as it was given. It is written last, and so marks the folder or study as complete."""
HASHES = "sources.json"
"""Of the data and code that the bundles were made from."""


class Layout(bundle.Layout):
    def results(self, federation: Federation) -> Path:
        """Where the study in force has its report."""
        study = federation.study
        return self.root / bundle.STUDIES / study.name if study else self.root

    def holds(self, federation: Federation, folder: Path) -> bool:
        """Whether this has been provisioned here. Another file, data or code is an error.

        Bundling them anew would give a result that is part old, part new, on a part-spent budget.
        """
        own = self.results(federation)
        if not (own / SOURCE).exists():
            return False
        before = parse_federation(read_file(self.root / SOURCE), str(self.root / SOURCE))
        what, cure = "a federation", "choose another --out"
        if federation.study:
            before = with_study_file(before, own, own / SOURCE)
            what, cure = "a study of that name", "give the study another `name`"
        if (before.fingerprint, before.study_hash) != (
            federation.fingerprint,
            federation.study_hash,
        ):
            raise InputError(
                f"{own}: this holds {what} whose file differs in "
                f"{', '.join(_differences(before, federation)[:8])}. Undo that to go on with it "
                f"(see {own / SOURCE}), or {cure}."
            )
        then, now = _hashes(own / HASHES), hash_sources(federation, folder, self.root)
        if changed := [name for name in now if then.get(name, now[name]) != now[name]]:
            raise InputError(
                f"{own}: this was made before {', '.join(f'`{n}`' for n in changed[:8])} "
                f"changed, and holds the data and code as they were. {cure[0].upper()}{cure[1:]} "
                "to use the new ones, or undo the change to go on with this run."
            )
        return True

    def mark_complete(self, federation: Federation, hashes: dict[str, str]) -> None:
        own = self.results(federation)
        render = render_study if federation.study else render_federation
        write_file(own / HASHES, json.dumps(hashes, indent=1).encode(), PRIVATE)
        write_file(own / SOURCE, render(federation).encode())


def _hashes(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(read_file(path))) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise StorageError(
            f"{path}: is damaged. Delete it, if the data and code have not changed."
        ) from error


def _differences(before: Federation, after: Federation) -> list[str]:
    old, new = (f.model_dump(exclude={"network"}) for f in (before, after))
    found = []
    for section in old:
        a, b = old[section], new[section]
        if isinstance(a, dict) and isinstance(b, dict):
            found += [f"`{section}.{key}`" for key in a | b if a.get(key) != b.get(key)]
        elif a != b:
            found.append(f"`{section}`")
    return found
