"""What Lameduck's functions and methods return, for use in annotations."""

from lameduck.api.contract_gate import ContractGate, Passage
from lameduck.api.jobs import JobDecorator
from lameduck.api.lifecycle import AsyncContract, Contract
from lameduck.api.run import AsyncTogether, CurrentStep, Entry, Together
from lameduck.capabilities.providing import Leased
from lameduck.capabilities.reviews import Review, ReviewedChange
from lameduck.capabilities.tools import Tool
from lameduck.core.contracts import Change
from lameduck.core.contracts.word_diff import Words
from lameduck.core.drafts.callers import CallerActivity, CallersReport, CallsInPeriod
from lameduck.core.drafts.draft import Original
from lameduck.core.drafts.draft import Status as DraftStatus
from lameduck.core.drafts.reports import (
    ContractStatus,
    Counts,
    Erasure,
    Event,
    Migration,
    Point,
    Reconciliation,
    Revision,
    Window,
)
from lameduck.core.drafts.terms import Phase
from lameduck.core.handoff import StepNote
from lameduck.core.responses.reading import Bucket
from lameduck.core.standing import Brownout
from lameduck.core.verdict import Finding, Topic
from lameduck.jobs.attention import Alert
from lameduck.jobs.batches import BatchReport
from lameduck.jobs.passes import Resumed
from lameduck.operator.job_views import JobView
from lameduck.operator.overview import CapabilityView, StandingView, Status
from lameduck.operator.pruning import Pruning
from lameduck.operator.reporting import ServerReport, UsageReport
from lameduck.operator.results import Quota, Restoration, Retirement, Revocation
from lameduck.operator.run_views import Page, ReceiptView, RunDetail, RunView, StepView
from lameduck.operator.stories import Difference, Story, Turn
from lameduck.operator.verifying import Problem, Verification

__all__ = [
    "Alert",
    "AsyncContract",
    "AsyncTogether",
    "BatchReport",
    "Brownout",
    "Bucket",
    "CallerActivity",
    "CallersReport",
    "CallsInPeriod",
    "CapabilityView",
    "Change",
    "Contract",
    "ContractGate",
    "ContractStatus",
    "Counts",
    "CurrentStep",
    "Difference",
    "DraftStatus",
    "Entry",
    "Erasure",
    "Event",
    "Finding",
    "JobDecorator",
    "JobView",
    "Leased",
    "Migration",
    "Original",
    "Page",
    "Passage",
    "Phase",
    "Point",
    "Problem",
    "Pruning",
    "Quota",
    "ReceiptView",
    "Reconciliation",
    "Restoration",
    "Resumed",
    "Retirement",
    "Review",
    "ReviewedChange",
    "Revision",
    "Revocation",
    "RunDetail",
    "RunView",
    "ServerReport",
    "StandingView",
    "Status",
    "StepNote",
    "StepView",
    "Story",
    "Together",
    "Tool",
    "Topic",
    "Turn",
    "UsageReport",
    "Verification",
    "Window",
    "Words",
]
