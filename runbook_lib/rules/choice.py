"""From findings and the operator's word to one layer and one action."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from runbook_lib.rules.notes import FindingReceipt, Note, note
from runbook_lib.rules.vocabulary import SYMPTOMS, Layer, permitted_actions

Basis = Literal["observed", "asserted"]

CONTRADICTION = note(
    "layer_contradicts_symptom",
    "The layer that you named cannot cause the symptom that you gave.",
    "Which one did you really see? Run again with only the symptom, or only the layer.",
)
UNEXPLAINED = note(
    "symptom_unexplained",
    "The files show no cause for this symptom.",
    "What does `openclaw gateway run` print? If it blames the config or a database, run again with that --layer.",
)
NO_KNOWN_REMEDY = note(
    "no_known_remedy",
    "Something is wrong that the runbook cannot place or mend by itself.",
    "Follow the finding's own next step, then run again.",
)

# Files cannot show these, so the symptom alone names their layer.
_INVISIBLE = (Layer.SESSION, Layer.INDEX, Layer.WORKSPACE)


class Choice(NamedTuple):
    layer: Layer | None
    action: str | None
    basis: Basis
    doubts: tuple[Note, ...] = ()


def first_failing(findings: Sequence[FindingReceipt]) -> FindingReceipt | None:
    """The fault that the others depend on. A certain one comes before any suspicion."""
    faults = [finding for finding in findings if finding.severity == "fault"]
    return max(faults, key=lambda f: (f.certain, list(Layer).index(f.layer), bool(f.action)), default=None)


def choose(
    findings: Sequence[FindingReceipt],
    *,
    symptom: str | None = None,
    layer: Layer | None = None,
    action: str | None = None,
) -> Choice:
    """The operator's layer and action win, but only the files make a layer `observed`."""
    causes = SYMPTOMS[symptom].layers if symptom else tuple(Layer)
    if layer and layer not in causes:
        return Choice(None, action, "asserted", (CONTRADICTION,))
    fault = first_failing([f for f in findings if f.layer in ((layer,) if layer else causes)])
    if fault and fault.layer is Layer.NONE:
        return Choice(None, action, "observed", (NO_KNOWN_REMEDY,))
    if fault:
        remedy = action or fault.action
        return Choice(fault.layer, remedy, "observed", () if remedy else (NO_KNOWN_REMEDY,))
    if not layer and not symptom:
        return Choice(Layer.NONE, action, "observed")
    if not layer and any(f.layer is Layer.NONE for f in findings) and symptom == "search_miss":
        return Choice(Layer.NONE, action, "observed")  # the traced fact was never saved, or is found
    if not layer and causes[0] not in _INVISIBLE:
        return Choice(None, action, "asserted", (UNEXPLAINED,))
    asserted = layer or causes[0]
    return Choice(asserted, action or next(iter(permitted_actions(asserted)), None), "asserted")
