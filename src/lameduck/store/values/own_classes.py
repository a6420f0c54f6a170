"""The names under which Lameduck's own values are stored, wherever their classes live.

A stored name never changes, since stores hold it and the digests of arguments depend on it. When a
class is moved or renamed, change only its home, on the right.
"""

from pkgutil import resolve_name

HOMES = {
    "api.operator:Quota": "lameduck.operator.results:Quota",
    "api.operator:Restoration": "lameduck.operator.results:Restoration",
    "api.operator:Retirement": "lameduck.operator.results:Retirement",
    "api.operator:Revocation": "lameduck.operator.results:Revocation",
    "core.contracts.change:Change": "lameduck.core.contracts.change:Change",
    "core.codes:Code": "lameduck.core.codes:Code",
    "core.drafts.draft:Draft": "lameduck.core.drafts.draft:Draft",
    "core.drafts.draft:Original": "lameduck.core.drafts.draft:Original",
    "core.drafts.draft:Status": "lameduck.core.drafts.draft:Status",
    "core.drafts.reports:ContractStatus": "lameduck.core.drafts.reports:ContractStatus",
    "core.drafts.reports:Counts": "lameduck.core.drafts.reports:Counts",
    "core.drafts.reports:Event": "lameduck.core.drafts.reports:Event",
    "core.drafts.reports:Migration": "lameduck.core.drafts.reports:Migration",
    "core.drafts.reports:Point": "lameduck.core.drafts.reports:Point",
    "core.drafts.reports:Reconciliation": "lameduck.core.drafts.reports:Reconciliation",
    "core.drafts.reports:Revision": "lameduck.core.drafts.reports:Revision",
    "core.drafts.reports:Window": "lameduck.core.drafts.reports:Window",
    "core.drafts.terms:Phase": "lameduck.core.drafts.terms:Phase",
    "core.drafts.terms:Terms": "lameduck.core.drafts.terms:Terms",
    "core.handoff:Handoff": "lameduck.core.handoff:Handoff",
    "core.handoff:StepNote": "lameduck.core.handoff:StepNote",
    "core.leases:Lease": "lameduck.core.leases:Lease",
    "core.policy:Policy": "lameduck.core.policy:Policy",
    "core.policy:Spans": "lameduck.core.policy:Spans",
    "core.receipts:Kind": "lameduck.core.receipts:Kind",
    "core.responses.reading:Bucket": "lameduck.core.responses.reading:Bucket",
    "core.responses.reading:Kind": "lameduck.core.responses.reading:Kind",
    "core.responses.reading:Reading": "lameduck.core.responses.reading:Reading",
    "core.responses.reading:Scope": "lameduck.core.responses.reading:Scope",
    "core.responses.rules:Rule": "lameduck.core.responses.rules:Rule",
    "core.standing:Source": "lameduck.core.standing:Source",
    "core.standing:Standing": "lameduck.core.standing:Standing",
    "core.steps:RunState": "lameduck.core.run_states:RunState",
    "core.steps:State": "lameduck.core.steps:State",
    "core.verdict:Action": "lameduck.core.verdict:Action",
    "core.verdict:DeprecationVerdict": "lameduck.core.verdict:DeprecationVerdict",
    "core.verdict:DowngradeVerdict": "lameduck.core.verdict:DowngradeVerdict",
    "core.verdict:Finding": "lameduck.core.verdict:Finding",
    "core.verdict:Need": "lameduck.core.verdict:Need",
    "core.verdict:Topic": "lameduck.core.verdict:Topic",
    "core.verdict:Verdict": "lameduck.core.verdict:Verdict",
    "flows.history:Difference": "lameduck.operator.stories:Difference",
    "flows.history:Story": "lameduck.operator.stories:Story",
    "flows.history:Turn": "lameduck.operator.stories:Turn",
    "flows.overview:CapabilityView": "lameduck.operator.overview:CapabilityView",
    "flows.overview:StandingView": "lameduck.operator.overview:StandingView",
    "flows.overview:Status": "lameduck.operator.overview:Status",
    "flows.providing:Leased": "lameduck.capabilities.providing:Leased",
    "flows.pruning:Pruning": "lameduck.operator.pruning:Pruning",
    "flows.reporting:Page": "lameduck.operator.run_views:Page",
    "flows.reporting:ReceiptView": "lameduck.operator.run_views:ReceiptView",
    "flows.reporting:RunDetail": "lameduck.operator.run_views:RunDetail",
    "flows.reporting:RunView": "lameduck.operator.run_views:RunView",
    "flows.reporting:StepView": "lameduck.operator.run_views:StepView",
    "flows.verifying:Problem": "lameduck.operator.verifying:Problem",
    "flows.verifying:Verification": "lameduck.operator.verifying:Verification",
    "jobs:Alert": "lameduck.jobs.attention:Alert",
    "jobs:Resumed": "lameduck.jobs.passes:Resumed",
    "operator.reporting:ServerReport": "lameduck.operator.reporting:ServerReport",
    "operator.reporting:UsageReport": "lameduck.operator.reporting:UsageReport",
    "testing.service:Call": "lameduck.testing.service:Call",
    "capabilities.reviews:Review": "lameduck.capabilities.reviews:Review",
    "capabilities.reviews:ReviewedChange": "lameduck.capabilities.reviews:ReviewedChange",
    "core.contracts.word_diff:Words": "lameduck.core.contracts.word_diff:Words",
    "core.drafts.callers:CallerActivity": "lameduck.core.drafts.callers:CallerActivity",
    "core.drafts.callers:CallersReport": "lameduck.core.drafts.callers:CallersReport",
    "core.drafts.callers:CallsInPeriod": "lameduck.core.drafts.callers:CallsInPeriod",
    "core.drafts.reports:Erasure": "lameduck.core.drafts.reports:Erasure",
    "core.standing:Brownout": "lameduck.core.standing:Brownout",
    "operator.job_views:JobView": "lameduck.operator.job_views:JobView",
}
_PREFIX = "lameduck."
_STORED_NAMES = {home: _PREFIX + name for name, home in HOMES.items()}


def stored_name(kind: type) -> str:
    """The name to store for any class. A user's is named by where it lives."""
    home = f"{kind.__module__}:{kind.__qualname__}"
    return _STORED_NAMES.get(home, home)


def find(name: str) -> type | None:
    """One of these classes, by its stored name. Only a module in `HOMES` is ever imported."""
    home = HOMES.get(name.removeprefix(_PREFIX)) if name.startswith(_PREFIX) else None
    return resolve_name(home) if home else None
