"""Approving by a silo's policy file. With no such file, nothing is approved by itself."""

from collections.abc import Iterable, Mapping

from steelyard.config.policy import Policy
from steelyard.core.accounting import mu_for
from steelyard.data.sealing import SEAL
from steelyard.data.words import meant, name_key
from steelyard.standing.docket import Entry
from steelyard.standing.states import APPROVED, OPEN
from steelyard.standing.submission import Asked
from steelyard.standing.terms import columns_read


def objection(
    policy: Policy, asked: Asked, earlier: Iterable[Entry], paid: Mapping[bytes | None, float]
) -> str | None:
    """Why the policy does not cover this study, if it does not. `earlier` are those it approved."""
    study, delta = asked.study, asked.federation.privacy.delta
    columns = columns_read(asked.federation, asked.bundle.folder)
    if asked.needs_operators or columns is None:
        return "it brings its own code or files"
    if not any(
        asked.analyst in rule.analysts
        and study.task.kind in rule.kinds
        and study.epsilon <= rule.epsilon
        and (rule.columns == "any" or _allows(rule.columns, columns, asked))
        for rule in policy.approve
    ):
        return "no rule has its analyst, kind, columns and epsilon"
    used = mu_for(study.epsilon, delta) ** 2
    for entry in earlier:
        standing = entry.standing
        may_spend = entry.answer == APPROVED and standing.state in OPEN
        cap = mu_for(standing.epsilon, delta) ** 2
        used += cap if may_spend else paid.get(standing.submission.digest, 0)
    if used > mu_for(policy.total, delta) ** 2 * (1 + 1e-9):
        return "it would pass the policy's `total`"
    return None


def _allows(allowed: Iterable[str], columns: Iterable[str], asked: Asked) -> bool:
    """Where the table has both `t` and `T`, a rule for one does not cover the other."""
    from steelyard.data.seal import Label

    path = asked.member.folder / SEAL
    header = Label.load(path).reading.names if path.exists() else ()

    def identities(names: Iterable[str]) -> set[tuple[str | int, ...]]:
        return {(name_key(name), *meant(name, header)) for name in names}

    return identities(columns) <= identities(allowed)
