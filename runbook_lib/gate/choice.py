"""From findings and the operator's word to one layer and one action."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from runbook_lib.gate.reasons import FindingReceipt, Reason, reason
from runbook_lib.gate.vocabulary import ACTIONS, SYMPTOMS, Layer, permitted_actions

Basis = Literal["observed", "asserted"]

CONTRADICTION = reason(
    "layer_contradicts_symptom",
    "The layer that you named cannot cause the symptom that you gave.",
    "Which one did you really see? Run again with only the symptom, or only the layer.",
)
UNEXPLAINED = reason(
    "symptom_unexplained",
    "The files show no cause for this symptom.",
    "What does `openclaw gateway run` print? If it blames the config or a database, run again with that --layer.",
)
NO_KNOWN_REMEDY = reason(
    "no_known_remedy",
    "Something is wrong that the runbook cannot place or mend by itself.",
)

FAULT_IGNORED = reason(
    "layer_contradicts_files",
    "You said that nothing has failed, but the files show a fault.",
    "Run again without --layer.",
)
OPTION_UNUSED = reason(
    "option_needs_another_action",
    "You gave an option that this diagnosis would not use.",
    "Leave it out, or name its layer with --layer: workspace for --file, config for --set, session for --save.",
)

_IMPLIED = {"sections": "split_memory", "decisions": "save_fact"}
# Files cannot show these, so the symptom alone names their layer.
_INVISIBLE = (Layer.SESSION, Layer.INDEX, Layer.WORKSPACE)


class Choice(NamedTuple):
    layer: Layer | None
    action: str | None
    basis: Basis
    doubts: tuple[Reason, ...] = ()


def first_failing(findings: Sequence[FindingReceipt]) -> FindingReceipt | None:
    """The fault that the others depend on.

    A deeper suspicion comes before a shallower certainty: a reindex would not mend a missing key, and would
    destroy the last copy of an overwritten note. A fault that no action mends does not hold up one that can be.
    """
    faults = [finding for finding in findings if finding.severity == "fault"]

    def urgency(fault: FindingReceipt) -> tuple[bool, bool, int, bool]:
        is_damage = bool(fault.action) and not ACTIONS[fault.action or ""].by_choice
        return is_damage, bool(fault.action), list(Layer).index(fault.layer), fault.certain

    return max(faults, key=urgency, default=None)


def choose(
    findings: Sequence[FindingReceipt],
    *,
    symptom: str | None = None,
    layer: Layer | None = None,
    action: str | None = None,
) -> Choice:
    """The operator's layer and action win, but only the files make a layer `observed`."""
    if action and ACTIONS[action].by_choice and not layer and not symptom:
        shown = any(finding.action == action for finding in findings)
        return Choice(ACTIONS[action].permitted_by[0], action, "observed" if shown else "asserted")
    causes = SYMPTOMS[symptom].layers if symptom else tuple(Layer)
    if layer and layer not in causes:
        return Choice(None, action, "asserted", (CONTRADICTION,))
    if layer is Layer.NONE and (seen := first_failing(findings)) and seen.layer is not Layer.NONE:
        return Choice(None, action, "asserted", (FAULT_IGNORED,))
    # Evidence that fits no layer may lie behind any symptom but a drifted chat.
    suspects = (layer,) if layer else causes if symptom == "drifted" else (*causes, Layer.NONE)
    if fault := first_failing([f for f in findings if f.layer in suspects]):
        by_hand = (NO_KNOWN_REMEDY.model_copy(update={"next": fault.next}),)
        if fault.layer is Layer.NONE:
            return Choice(None, action, "observed", by_hand)
        remedy = action or fault.action
        return Choice(fault.layer, remedy, "observed", () if remedy else by_hand)
    if not layer and not symptom:
        return Choice(Layer.NONE, action, "observed")
    if (
        not layer
        and symptom == "search_miss"
        and any(f.layer is Layer.NONE and f.code.startswith("fact_") for f in findings)
    ):
        return Choice(Layer.NONE, action, "observed")  # the traced fact was never saved, or is found
    if not layer and causes[0] not in _INVISIBLE:
        return Choice(None, action, "asserted", (UNEXPLAINED,))
    asserted = layer or causes[0]
    return Choice(asserted, action or next(iter(permitted_actions(asserted)), None), "asserted")


def implied_action(choice: Choice, given: Collection[str]) -> str | None:
    """--section, or --save where no chat has drifted, can mean only one thing."""
    used = ACTIONS[choice.action].options if choice.action else ()
    return next((action for option, action in _IMPLIED.items() if option in given and option not in used), None)


def heeding(choice: Choice, given: Collection[str]) -> Choice:
    """`given` names the parts of the request. One that steers another action must not be dropped in silence."""
    steering = {option for action in ACTIONS.values() for option in action.options}.intersection(given)
    unused = steering.difference(ACTIONS[choice.action].options if choice.action else ())
    if not unused or choice.doubts:
        return choice
    return Choice(None, choice.action, choice.basis, (OPTION_UNUSED.about(detail=", ".join(sorted(unused))),))
