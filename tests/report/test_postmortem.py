"""What the post-mortem says, in every state."""

import html
import json
import re
from datetime import timedelta

import pytest

from runbook_lib.actions.forget import ROTATE
from runbook_lib.actions.operations import Remove, Write
from runbook_lib.actions.reset import _LAYER_GOES
from runbook_lib.actions.trust_file import READ_IT
from runbook_lib.actions.wipe import REST_STAYS
from runbook_lib.gate.reasons import ReasonReceipt
from runbook_lib.gate.vocabulary import ACTIONS, Layer, State
from runbook_lib.incident.assessment import assess
from runbook_lib.report.document import as_html, as_markdown
from runbook_lib.report.postmortem import postmortem_of, write_and_show, write_postmortem
from runbook_lib.report.timeline import chart_of, files_removed, seconds_waiting, seconds_working, spans_of
from runbook_lib.report.words import duration, sentences
from tests.command import runbook
from tests.receipts import NOW, OPENED, changed, every_kind, interrupted, receipts_in, stored, undone

KINDS = every_kind()
LOST_MEMORY = _LAYER_GOES[Layer.WORKSPACE]


def answers(receipts):
    return [answer.short.word for answer in postmortem_of(receipts, NOW, {}).opening[0].items]


def section(receipts, title):
    markdown = as_markdown(postmortem_of(receipts, NOW, {}))
    return markdown.split(f"\n## {title}\n")[1].split("\n## ")[0]


@pytest.mark.parametrize("state", State)
def test_the_builder_reaches_each_state(state):
    assert assess(receipts_in(state), NOW).state is state


@pytest.mark.parametrize("kind", KINDS)
def test_any_incident_gets_both_files_and_nothing_private(kind, tmp_path):
    store = stored(KINDS[kind], tmp_path)
    page = write_postmortem(store)
    state = json.loads(page.with_name("incident.json").read_text())["state"]
    texts = [page.read_text(), page.with_suffix(".md").read_text()]
    assert all(state in text and "Was anything lost?" in text and "{id}" not in text for text in texts)
    glance = write_and_show(store)
    for text in (*(path.read_text() for path in page.parent.iterdir()), repr(glance), glance._repr_html_()):
        assert "private-marker" not in text and str(tmp_path) not in text


@pytest.mark.parametrize("kind", KINDS)
def test_the_twin_has_every_word_of_the_page(kind):
    document = postmortem_of(KINDS[kind], NOW, {})
    page = html.unescape(re.sub(r"<[^>]+>", " ", as_html(document).split("<main>")[1]))
    assert set(re.findall(r"\w+", page)) <= set(re.findall(r"\w+", as_markdown(document)))


@pytest.mark.parametrize(
    ("kind", "expected"),
    {
        "verified_reset": ["The databases", "A reset", "Yes", "Only as planned", "Nothing urgent"],
        "verified_repair": ["The search index", "A repair", "Yes", "Not by the action", "Nothing urgent"],
        "no_incident": ["Nothing found", "No action", "Nothing to verify", "Not by the runbook", "Nothing"],
        "undiagnosed": ["Not known", "No action", "Nothing to verify", "Not by the runbook", "The incident"],
        "reset_plan_blocked": ["The databases", "No action", "Nothing to verify", "Not by the runbook", "The incident"],
        "rejected": ["The databases", "No action", "Nothing to verify", "Not by the runbook", "The fault"],
        "memory_unverified": ["The databases", "A reset", "No", "Only as planned", "The incident"],
        "interrupted": ["The databases", "Part of an action", "No", "Not known", "The incident"],
        "undone": ["The databases", "Undone", "No", "Put back", "The fault"],
        "closed": ["The databases", "A reset", "No", "Only as planned", "The fault"],
        "half_undone": ["The databases", "Partly undone", "No", "Not known", "The incident"],
    }.items(),
)
def test_the_first_screen_answers_five_questions(kind, expected):
    assert answers(KINDS[kind]) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_speaks_no_jargon(kind):
    assert not re.search(r"asserted|\bgate\b|rule \d", as_markdown(postmortem_of(KINDS[kind], NOW, {})), re.IGNORECASE)


def test_a_blocked_plan_promises_nothing_about_what_would_stay_or_go():
    stays = [ReasonReceipt(code="stays", text="This folder stays.")]
    text = as_markdown(postmortem_of(changed(KINDS["reset_plan_blocked"], "plan", survivors=stays), NOW, {}))
    assert "was planned, and cannot run" in text and "refuses to delete" in text
    assert "This folder stays" not in text and "Chat history is deleted" not in text and "runbook undo" not in text


def test_a_rejected_plan_is_not_said_to_be_waiting():
    text = as_markdown(postmortem_of(KINDS["rejected"], NOW, {}))
    assert "The plan was rejected" in text.splitlines()[0] and "was planned, and rejected" in text
    assert "approves it" not in text and "Not usable after" not in text


def test_an_undo_that_only_took_a_note_away_is_not_called_put_back():
    receipts = KINDS["undone"]
    undo = receipts.undos[0].model_copy(update={"put_back": 0, "taken_away": 1})
    lost = postmortem_of(receipts.model_copy(update={"undos": (undo,)}), NOW, {}).opening[0].items[3]
    assert lost.short.word == "Taken away again"
    assert lost.long == "The undo took away 1 file or folder, which a snapshot now holds."


@pytest.mark.parametrize(
    ("origins", "words"),
    [
        (["git"], "One note came back, from git."),
        (["index", "index", None], "2 notes came back, from the search index."),
        (["operator"], "One note was written as the operator asked."),
    ],
)
def test_the_first_screen_says_what_a_repair_did_but_only_once_it_has_done_it(origins, words):
    receipts = receipts_in("verified_repair", action="repair_memory")
    targets = [receipts.plan.targets[0].but(origin=one) for one in origins]
    receipts = changed(receipts, "plan", targets=targets, steps=[ReasonReceipt(code=Write.kind, text=Write.words)])
    assert postmortem_of(receipts, NOW, {}).opening[0].items[1].long.endswith(f"ran. {words}")
    for otherwise in (undone(receipts), interrupted(receipts), receipts.but(execution=None, verification=None)):
        assert words not in as_markdown(postmortem_of(otherwise, NOW, {}))


def test_a_repair_that_brought_notes_back_also_owns_up_to_the_one_that_it_removed():
    receipts = receipts_in("verified_repair", action="repair_memory")
    [target] = receipts.plan.targets
    steps = [ReasonReceipt(code=kind.kind, text=f"{kind.words}.") for kind in (Write, Remove)]
    receipts = changed(receipts, "plan", targets=[target.but(origin="git"), target.but(effect="delete")], steps=steps)
    text = as_markdown(postmortem_of(changed(receipts, "execution", removed_files={}), NOW, {}))
    assert "One note came back, from git. Its other steps: Remove a file." in text and "Unknown" not in text


def test_a_folder_that_came_back_is_not_called_one_note():
    receipts = receipts_in("verified_repair", action="repair_memory")
    whole = {
        "targets": [receipts.plan.targets[0].but(origin="snapshot")],
        "steps": [ReasonReceipt(code="all", text="All.")],
    }
    assert (
        postmortem_of(changed(receipts, "plan", **whole), NOW, {})
        .opening[0]
        .items[1]
        .long.endswith("ran. Its steps: All.")
    )


def test_what_a_forget_could_not_reach_is_followed_up_and_what_merely_stays_is_not():
    def still_open(*stays):
        receipts = changed(receipts_in("verified_repair", action="forget"), "plan", survivors=stays)
        return changed(receipts, "execution", remarks=stays)

    assert answers(still_open(REST_STAYS))[4] == "Nothing urgent"
    receipts = still_open(REST_STAYS, ROTATE)
    assert postmortem_of(receipts, NOW, {}).opening[0].items[4].long == ROTATE.text
    assert ROTATE.next in section(receipts, "Action items")


def test_what_a_plan_leaves_to_be_done_by_hand_is_still_open_once_it_is_verified():
    chore = ReasonReceipt(code="link_channels_by_hand", text="By hand: link the channels.")
    receipts = changed(KINDS["verified_repair"], "plan", remarks=[chore, ReasonReceipt(code="other", text="Other.")])
    assert postmortem_of(receipts, NOW, {}).opening[0].items[4][1:] == (("Follow-up", "warn"), chore.text)


def test_a_check_that_did_not_apply_is_not_said_to_have_passed():
    receipts = KINDS["verified_repair"]
    off = {"result": "not_applicable", "reason": ReasonReceipt(code="off", text="Search is switched off.")}
    checks = [one.but(**off) if one.check == "canary_found" else one for one in receipts.verification.checks]
    verified = postmortem_of(changed(receipts, "verification", checks=checks), NOW, {}).opening[0].items[2]
    assert verified.long == "Every check that applies passed, for 2 agents. Search is switched off."


@pytest.mark.parametrize("action", [name for name, action in ACTIONS.items() if action.by_choice])
def test_a_change_that_was_only_asked_for_is_no_fault(action):
    done = changed(receipts_in("verified_repair", action=action), "diagnosis", basis="asserted", findings=())
    rejected = changed(done.but(execution=None, verification=None), "approval", decision="rejected", spent_at=None)
    for receipts in (done, undone(done), rejected):
        text = as_markdown(postmortem_of(receipts, NOW, {}))
        assert "A request: " in text.splitlines()[0] and not re.search(
            "(The|reported) fault|symptom|version control", text
        )


def test_each_decision_at_the_terminal_rewrites_the_page(tmp_path):
    store = stored(receipts_in("approval_required"), tmp_path)
    twin = write_postmortem(store).with_suffix(".md")
    for command, headline in (
        (["approve", "--confirm", "full"], "Approved, and ready to reset"),
        (["reject"], "The approval was withdrawn"),
        (["reject"], "The plan was rejected"),
    ):
        runbook(*command, store.id, "--by", "Kim", "--json", code=0)
        assert twin.read_text().splitlines()[0].endswith(headline)


def test_pruning_its_snapshots_takes_the_offer_of_an_undo_off_the_page(tmp_path):
    store = stored(KINDS["verified_repair"], tmp_path)
    (snapshots := tmp_path / "snapshots").mkdir()
    backup = store.read().backup
    store.write(backup=backup.but(snapshot=backup.snapshot.but(archive=str(snapshots / "deleted.tar.gz"))))
    page = write_postmortem(store)
    assert "runbook undo" in page.read_text()
    runbook("snapshot", "prune", "--yes", code=0)
    assert "runbook undo" not in page.read_text() and "has been deleted since" in page.read_text()
    runbook("report", "--check", page.parent, code=0)


def test_a_page_written_during_a_stage_says_that_it_may_be_behind():
    assert "05_execute had begun and not ended" in postmortem_of(KINDS["interrupted"], NOW, {}).cautions[0]
    assert not postmortem_of(KINDS["verified_reset"], NOW, {}).cautions


def test_a_deviation_is_never_called_verified_or_lossless():
    deviation = ReasonReceipt(code="more_removed", text="More was removed than planned.")
    removed = {"<state>": 345, "<workspace 1>": 72}
    receipts = changed(KINDS["verified_reset"], "execution", deviations=(deviation,), removed_files=removed)
    assert answers(receipts)[2:4] == ["No", "Possibly"]
    assert "| 340 | **345 (+5)** |" in section(receipts, "Planned against actual")


def test_an_undo_does_not_hide_files_that_went_outside_the_plan():
    deviation = ReasonReceipt(code="removed_not_planned", text="Files outside the plan disappeared.")
    receipts = changed(KINDS["verified_reset"], "execution", deviations=(deviation,))
    assert answers(undone(receipts))[3] == "Possibly"
    assert "to keep" not in as_markdown(postmortem_of(receipts, NOW, {}))


def test_memory_that_a_reset_did_not_keep_is_the_first_loss_named():
    losses = [*(ReasonReceipt(code="other", text=f"Loss {n}.") for n in range(3)), LOST_MEMORY]
    receipts = changed(KINDS["verified_reset"], "plan", keep=(), losses=losses)
    lost = postmortem_of(receipts, NOW, {}).opening[0].items[3]
    assert lost.short == ("The memory, as planned", "bad") and "The plan said: This workspace" in lost.long


def test_equal_losses_of_two_agents_are_said_once_with_both_amounts():
    chats = [ReasonReceipt(code="c", text="Chats go.", subject=f"<agent {n}>", amount=3, unit="chats") for n in (1, 2)]
    assert sentences(chats) == ["Chats go (`<agent 1>`, 3 chats; `<agent 2>`, 3 chats)."]


def test_a_repair_that_sets_a_file_aside_does_not_claim_to_have_removed_none():
    receipts = KINDS["verified_repair"]
    aside = changed(receipts, "plan", targets=[receipts.plan.targets[0].model_copy(update={"effect": "delete"})])
    assert files_removed(receipts) == 0 and files_removed(aside) is None
    assert "removed" not in section(aside, "Impact")


def test_a_suspicion_is_nowhere_called_observed():
    receipts = KINDS["verified_repair"]
    findings = [receipts.diagnosis.findings[0].model_copy(update={"certain": False})]
    text = as_markdown(postmortem_of(changed(receipts, "diagnosis", findings=findings), NOW, {}))
    assert "A suspected fault in the search index" in text and "the install shows it" not in text


def test_naming_no_layer_neither_hides_a_fault_nor_invents_a_cause():
    assert "never saved" not in as_markdown(postmortem_of(KINDS["no_incident"], NOW, {}))
    findings = KINDS["verified_repair"].diagnosis.findings
    overruled = changed(KINDS["no_incident"], "diagnosis", layer=Layer.NONE, basis="asserted", findings=findings)
    assert postmortem_of(overruled, NOW, {}).title == "No layer was named as failing"
    assert answers(overruled)[::4] == ["Not settled", "The findings"]


def test_time_after_the_checks_or_before_an_undo_is_not_waiting():
    receipts = KINDS["verified_reset"]
    later = OPENED + timedelta(days=7)
    reread = receipts.timeline[0].model_copy(update={"started_at": later, "finished_at": later})
    for after in (undone(receipts), receipts.model_copy(update={"timeline": (*receipts.timeline, reread)})):
        assert seconds_waiting(spans_of(after)) == 240


def test_an_interrupted_action_does_not_claim_that_nothing_was_removed():
    assert "**Unknown** number of files" in section(KINDS["interrupted"], "Impact")
    assert "**not finished**" in section(KINDS["interrupted"], "Planned against actual")


def test_a_blocked_plan_that_was_not_measured_does_not_show_empty_targets():
    receipts = KINDS["reset_plan_blocked"]
    targets = [target.model_copy(update={"files": 0, "bytes": 0}) for target in receipts.plan.targets]
    table = section(changed(receipts, "plan", measured=False, targets=targets), "The plan, which has not run")
    assert table.count("not counted") == 2 and "0 bytes" not in table


def test_a_drill_an_untested_version_and_an_assertion_are_each_named():
    asserted, plain = (as_html(postmortem_of(KINDS[kind], NOW, {})) for kind in ("asserted", "verified_repair"))
    for words in ("model was scripted", "would see your real one", "2027.1.1 is untested", "the files do not show it"):
        assert words in asserted and words not in plain


def test_only_an_action_that_was_asked_for_is_called_refused():
    assert re.search(r"`full`.*refused.*a fault in the databases", section(KINDS["over_scoped"], "Other actions"))
    repair = section(KINDS["verified_repair"], "Other actions")
    assert repair.count("ruled out") == 3 and "refused" not in repair
    assert section(receipts_in("verified_reset", action="config"), "Other actions").count("ruled out") == 2
    after_a_repair = section(receipts_in("verified_repair", action="repair_database"), "Other actions")
    assert re.search(r"`full`.*not chosen", after_a_repair) and "ruled out" not in after_a_repair


def test_a_check_that_has_no_receipt_is_shown_as_not_run():
    receipts = KINDS["verified_reset"]
    partial = changed(receipts, "verification", checks=receipts.verification.checks[:1])
    assert section(partial, "Checks").count("**not run**") == 4


def test_waiting_is_set_apart_and_does_not_flatten_the_work():
    spans = spans_of(KINDS["verified_reset"])
    assert (seconds_working(spans), seconds_waiting(spans)) == (60, 240)
    bars = {bar.label: bar for bar in chart_of(spans).bars}
    assert bars["Waiting for approval"].value == "4 min"
    assert bars["Waiting for approval"].width < bars["06_verify"].width
    assert bars["06_verify"].start + bars["06_verify"].width == pytest.approx(1)


def test_starting_the_kernel_is_not_waiting():
    receipts = KINDS["no_incident"]
    for seconds, waited in ((3, 0), (600, 600)):
        opened_earlier = receipts.model_copy(update={"opened_at": OPENED - timedelta(seconds=seconds)})
        assert seconds_waiting(spans_of(opened_earlier)) == waited


def test_the_first_screen_names_every_agent_hit_and_the_narrower_action_that_was_passed_over():
    receipts = KINDS["verified_reset"]
    [fault] = receipts.diagnosis.findings
    findings = [fault.model_copy(update={"subject": f"<agent {n}>", "action": "repair_database"}) for n in (1, 2)]
    failed, done, *_ = postmortem_of(changed(receipts, "diagnosis", findings=findings), NOW, {}).opening[0].items
    assert failed.long.endswith("(`<agent 1>`, `<agent 2>`).")
    assert done.long.endswith("The findings called for `repair_database`.")


def test_suggestions_follow_the_incident_and_no_cause_is_invented():
    rehearsed = receipts_in("verified_repair", last_rehearsal=OPENED - timedelta(days=3))
    stale = receipts_in("verified_repair", last_rehearsal=OPENED - timedelta(days=200))
    assert "Rehearse" not in section(rehearsed, "Action items")
    assert "200 days old" in section(stale, "Action items")
    assert "Suggestions" in section(stale, "Action items") and "[ ]" not in section(stale, "Action items")
    assert "Not written yet: trigger, cause" in section(stale, "The operator's account")


def test_advice_from_before_the_action_is_not_repeated_after_it():
    receipts = changed(receipts_in("verified_repair", action="trust_file"), "plan", losses=[READ_IT])
    [fault] = receipts.diagnosis.findings
    notice = fault.but(code="fact_searchable", severity="notice", next="Ask the agent to search.")
    receipts = changed(receipts, "diagnosis", findings=[fault, notice])
    assert not re.search("reject|Ask the agent|version control", section(receipts, "Action items"))
    assert notice.next in section(receipts.but(execution=None, verification=None), "Action items")


@pytest.mark.parametrize(
    ("seconds", "words"), [(0.04, "0.0 s"), (9.96, "10 s"), (59.7, "1 min"), (200, "3 min 20 s"), (90_061, "1 d 1 h")]
)
def test_durations_read_naturally(seconds, words):
    assert duration(seconds) == words
