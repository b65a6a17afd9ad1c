"""Which guarantee holds, in plain words, alike in `plan`, the terminal and the report."""

from steelyard.config import Federation
from steelyard.core.accounting import epsilon_for, format_epsilon, mu_for


def hidden(federation: Federation) -> str:
    """What cannot be told from all that a silo sends."""
    privacy = federation.privacy
    if privacy.hides_whole_silos:
        return "all of a silo's data, against any other data"
    unit = "person" if privacy.person else "row"
    if privacy.adjacency == "add_remove":
        return f"whether any one {unit} is in a silo's data"
    held = "all rows of any one person at a silo" if privacy.person else "any one row of a silo"
    return f"{held}, against any other data or none"


def guarantee(federation: Federation, epsilon: float) -> str:
    """Sentences on what a study that costs `epsilon` hides, and what that is to other tools."""
    privacy, clipping = federation.privacy, federation.clipping
    words = (
        f"It hides {hidden(federation)} (`unit: {privacy.unit}`, `adjacency: {privacy.adjacency}`)."
    )
    if privacy.hides_whole_silos:
        return f"{words} Opacus hides only one row, so its epsilon promises far less."
    if privacy.adjacency == "add_remove":
        words += " Opacus counts in the same way, so the epsilons compare as they are."
    else:
        mu = mu_for(epsilon, privacy.delta) / clipping.sensitivity if epsilon else 0
        body, whole = (
            format_epsilon(epsilon_for(mu * norm, privacy.delta), 2)
            for norm in (1, clipping.longest)
        )
        words += (
            " Opacus counts adding or removing one, and in its terms epsilon "
            f"{format_epsilon(epsilon, 2)} here is {body}"
            + (f", or {whole} with the measure of disagreement." if whole != body else ".")
        )
    if privacy.person:
        words += (
            f" Its unit is a row, and here it is a person, of whom up to {privacy.rows_per_person} "
            "rows are used. Someone who is in j silos is hidden up to j times less well, in mu."
        )
    return words
