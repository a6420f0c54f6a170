"""What Lameduck's functions and methods return, for use in annotations."""

from lameduck.api.gate import ContractGate, Passage
from lameduck.api.lifecycle import AsyncContract, Contract
from lameduck.api.operator import Quota, Restoration, Retirement, Revocation
from lameduck.api.run import AsyncTogether, CurrentStep, Entry, Together
from lameduck.core.contracts import Change
from lameduck.core.drafts.draft import Original
from lameduck.core.drafts.draft import Status as DraftStatus
from lameduck.core.drafts.reports import (
    ContractStatus,
    Counts,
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
from lameduck.core.verdict import Finding, Topic
from lameduck.flows.history import Difference, Story, Turn
from lameduck.flows.overview import CapabilityView, StandingView, Status
from lameduck.flows.providing import Leased
from lameduck.flows.pruning import Pruning
from lameduck.flows.reporting import Page, ReceiptView, RunDetail, RunView, StepView
from lameduck.flows.tools import Tool
from lameduck.flows.verifying import Problem, Verification

__all__ = [
    "AsyncContract",
    "AsyncTogether",
    "Bucket",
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
    "Event",
    "Finding",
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
    "Retirement",
    "Revision",
    "Revocation",
    "RunDetail",
    "RunView",
    "StandingView",
    "Status",
    "StepNote",
    "StepView",
    "Story",
    "Together",
    "Tool",
    "Topic",
    "Turn",
    "Verification",
    "Window",
]
