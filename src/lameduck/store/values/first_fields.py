"""The fields that Lameduck's own values had in format 1. This list never changes.

Those fields are always written. Any other is written only where it differs from its default, so a
class can gain a field, and a value that does not use it is still the argument that it was.
"""

from typing import Any

from lameduck.store.values import records

_FIELDS = {
    "api.operator:Quota": "store name calls per caller shared changed leased",
    "api.operator:Restoration": "store name lifted still contract changed",
    "api.operator:Retirement": (
        "store name cutoff deadline successor dry_run affected warnings window leased"
    ),
    "api.operator:Revocation": "store name caller affected contract leased",
    "core.contracts.change:Change": "severity path old new message",
    "core.drafts.draft:Draft": (
        "id owner contract status created updated promised_until deadline payload originals "
        "result value"
    ),
    "core.drafts.draft:Original": "contract payload migrated",
    "core.drafts.reports:ContractStatus": (
        "name state listed cutoff deadline successor remedy reason keeps_drafts counts"
    ),
    "core.drafts.reports:Counts": (
        "open completed expired exported migrated review_required unknown opened resumed rejected "
        "late"
    ),
    "core.drafts.reports:Event": "at part what facts",
    "core.drafts.reports:Migration": "name to migrated review_required skipped",
    "core.drafts.reports:Point": "start end unfinished opened completed migrated resumed rejected",
    "core.drafts.reports:Reconciliation": "name safe state open expired unknown reasons",
    "core.drafts.reports:Revision": "digest registered schema",
    "core.drafts.reports:Window": (
        "name state cutoff deadline successor remedy open_drafts promised_until proposed_deadline "
        "breaks_promise previous_deadline"
    ),
    "core.drafts.terms:Terms": (
        "name noun revision handler lifetime registered listed cutoff deadline successor remedy "
        "closed reason passed"
    ),
    "core.handoff:Handoff": (
        "format run caller code reason created_at findings successor retry_at counts done "
        "in_flight unknown undone half_done_groups left state stale_state next_command signer "
        "signature"
    ),
    "core.handoff:StepNote": "key capability tool group",
    "core.leases:Lease": "id calls seconds",
    "core.policy:Policy": (
        "duration per_step concurrency margin max_wait evidence_age partial require_monitoring "
        "accept_risk spans"
    ),
    "core.policy:Spans": "margin max_wait evidence_age duration per_step",
    "core.responses.reading:Bucket": "remaining limit reset_at window counts_calls",
    "core.responses.reading:Reading": (
        "kind scope refused reason retry_at missing_scopes remaining limit reset_at buckets "
        "deprecated deprecated_at sunset_at successor warnings"
    ),
    "core.responses.rules:Rule": "kind scope statuses codes phrases header wait",
    "core.standing:Standing": (
        "granted loss reason retry_at contract remaining limit per resets_at pool cut_from "
        "deprecated withdrawing cutoff deadline successor credential_expires source observed_at"
    ),
    "core.verdict:Finding": (
        "capability topic action code message source cutoff deadline successor retry_at calls"
    ),
    "core.verdict:Need": (
        "capability evidence left undo in_flight reserved depends answered probe_failure promised "
        "best_effort"
    ),
    "core.verdict:Verdict": "action findings deprecation downgrade",
    "flows.history:Difference": "name at old new before after changes",
    "flows.history:Story": "at action findings deprecation downgrade turns",
    "flows.history:Turn": "at what code",
    "flows.overview:CapabilityView": "name standings",
    "flows.overview:StandingView": (
        "capability caller source condition code reason cutoff deadline successor available limit "
        "per retry_at observed_at"
    ),
    "flows.overview:Status": (
        "store runs counted_up_to unknown stopped capabilities contracts more"
    ),
    "flows.providing:Leased": "leases calls until",
    "flows.pruning:Pruning": "store dry_run runs steps receipts damaged",
    "flows.reporting:Page": "items next",
    "flows.reporting:ReceiptView": "seq kind at digest previous signature facts",
    "flows.reporting:RunDetail": (
        "id caller state code retry_at started updated counts left needs unknown half_done_groups "
        "saved handoff proxied"
    ),
    "flows.reporting:RunView": "id caller state code retry_at started updated counts left",
    "flows.reporting:StepView": (
        "run key state capability tool effect attempt group started ended error arguments result "
        "omitted"
    ),
    "flows.verifying:Problem": "chain seq code message",
    "flows.verifying:Verification": "store ok chains receipts unsealed signers damaged problems",
    "testing.service:Call": "run key capability tool effect arguments at outcome code result",
}
_ALWAYS_WRITTEN = {f"lameduck.{name}": set(names.split()) for name, names in _FIELDS.items()}


def written(name: str, kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields to write of one of Lameduck's own values, whose stored name is ``name``."""
    later = fields.keys() - _ALWAYS_WRITTEN.get(name, ())
    defaults = records.defaults(kind) if later else {}
    unused = {field for field in later & defaults.keys() if fields[field] == defaults[field]}
    return {field: item for field, item in fields.items() if field not in unused}
