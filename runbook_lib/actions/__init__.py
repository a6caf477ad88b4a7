"""What would change? Each action is one module with a `propose` function, which `gate.vocabulary.ACTIONS` names."""

from importlib import import_module

from runbook_lib.actions.commands import NewChats, Reindex, RemoveChatCopies
from runbook_lib.actions.finish_upgrade import Upgrade
from runbook_lib.actions.forget import Erase
from runbook_lib.actions.operations import (
    Append,
    Move,
    Operation,
    Remove,
    RestoreDatabase,
    SetAside,
    Trust,
    Write,
    WriteConfig,
)
from runbook_lib.actions.proposal import NOTHING_TO_DO, Proposal, Situation
from runbook_lib.actions.resetting import Reset
from runbook_lib.actions.restoring import Restore, UpgradeRestored
from runbook_lib.actions.wipe import Wipe
from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.incident.record import Plan

_KINDS: tuple[type[Operation], ...] = (
    Write,
    WriteConfig,
    Append,
    Remove,
    Move,
    Trust,
    SetAside,
    RestoreDatabase,
    Reindex,
    NewChats,
    RemoveChatCopies,
    Upgrade,
    Erase,
    Wipe,
    Reset,
    Restore,
    UpgradeRestored,
)


def propose(situation: Situation) -> Proposal:
    """Changes nothing. The same install must give the same operations, since an approval is bound to them."""
    module = import_module(f"{__name__}.{ACTIONS[situation.action].module}")
    proposal: Proposal = module.propose(situation)
    if not (proposal.operations or proposal.blockers or proposal.overreach):  # it would end as a verified repair
        proposal.blockers.append(NOTHING_TO_DO)
    return proposal


def operations_of(plan: Plan | None) -> list[Operation]:
    kinds = {kind.kind: kind for kind in _KINDS}
    return [kinds[stored.kind].model_validate(stored.fields) for stored in (plan.operations if plan else ())]
