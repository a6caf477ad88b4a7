"""Saves to an agent's memory what was only ever said in a chat, in the words that the operator gives."""

from runbook_lib.actions.new_session import plan_saving
from runbook_lib.actions.proposal import Proposal, Situation, blocked, last_copies
from runbook_lib.gate.reasons import Option, reason

NOTHING_GIVEN = reason("nothing_to_save", "You gave no line to save.", "Run again with --save TEXT.")
WHICH_AGENT = reason("no_agent_chosen", "Several agents could be meant.", "Run again with --agent ID as well.")


def propose(situation: Situation) -> Proposal:
    install, request = situation.install, situation.request
    if not any(text.strip() for text in request.decisions):
        return blocked(NOTHING_GIVEN)
    told = {finding.agent for finding in situation.findings if finding.code == "fact_only_in_chat"}
    agents = [agent for agent in install.agents if agent.id in ({request.agent} if request.agent else told)]
    agent, *others = agents or install.agents
    if others:
        offers = (Option(label=f"--agent {one.id}", request={"agent": one.id}) for one in (agent, *others))
        return blocked(WHICH_AGENT.offering(offers))
    plan = Proposal(losses=last_copies(install, request))
    plan_saving(plan, situation, agent)
    return plan
