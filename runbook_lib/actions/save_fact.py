"""Saves to an agent's memory what was only ever said in a chat, in the words that the operator gives."""

from runbook_lib.actions.new_session import save_decisions
from runbook_lib.actions.proposal import Proposal, Situation, blocked, last_copies, which_agent
from runbook_lib.gate.reasons import reason

NOTHING_GIVEN = reason("nothing_to_save", "You gave no line to save.", "Run again with --save TEXT.")


def propose(situation: Situation) -> Proposal:
    if not any(text.strip() for text in situation.request.decisions):
        return blocked(NOTHING_GIVEN)
    plan = Proposal(losses=last_copies(situation.install, situation.request))
    plan_saving(plan, situation)
    return plan


def plan_saving(plan: Proposal, situation: Situation) -> None:
    """For the agent that is named, or else the one that was told the fact or holds the wrong one."""
    install, request = situation.install, situation.request
    told = {found.agent for found in situation.findings if found.code in ("fact_only_in_chat", "wrong_fact_saved")}
    agents = [agent for agent in install.agents if agent.id in ({request.agent} if request.agent else told)]
    agent, *others = agents or install.agents
    if others:
        plan.blockers.append(which_agent([agent, *others]))
    else:
        save_decisions(plan, situation, agent)
