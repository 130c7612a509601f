"""The public Python interface of felix-agents. Every other module is internal."""

# ruff: noqa: I001
from importlib import import_module
from typing import TYPE_CHECKING

# A name is loaded on first use, from the first of these that has it, so a plain worker never waits for pydantic.
# To export one, import it below, list it in `__all__`, and add its module here, the costliest to load last.
_MODULES = (
    "felix_broker.client.answers",
    "felix_broker.client.masking",
    "felix_broker.client.session",
    "felix_broker.client.agent",
    "felix_broker.client.admin",
    "agents_run.worker.worker",
    "felix_broker.client.dicts",
    "felix_broker.client.service_dicts",
    "felix_broker.client.memory_dicts",
    "felix_broker.client.people_dicts",
    "felix_broker.core.records",
    "felix_broker.core.evidence",
    "felix_broker.core.policy",
    "agents_run.serving.plugins",
    "agents_run.manifest.remote",
    "agents_run.manifest.schema",
    "agents_run.patterns.registry",
    "agents_run.tools.guards",
    "agents_run.tools.registry",
    "agents_run.tools.functions",
    "agents_run.tools.trace_context",
    "agents_run.backlog.outcome",
    "agents_run.runner.api",
)

# fmt: off
if TYPE_CHECKING:
    from agents_run.backlog.outcome import BacklogOutcome, ChangeOutcome
    from agents_run.manifest.remote import McpServer, OAuth, Peer
    from agents_run.manifest.schema import (
        AgentSpec, Budget, Limits, Manifest, Memory, Notify, Price, SandboxSpec, ScheduleSpec, ServiceSpec,
        Web, Continuous, Evals, Judge,
    )
    from agents_run.patterns.registry import AgentName, Options, PostOptions, Swarm, pattern
    from agents_run.runner.api import RunningSwarm, run_swarm, start_swarm
    from agents_run.runner.events import Event
    from agents_run.runner.running import SwarmResult
    from agents_run.serving.plugins import Plugin, PluginApi, PluginCaller, PluginJob, PluginRequest, PluginResponse
    from agents_run.tools.functions import current_call, function_tool, repeatable
    from agents_run.tools.guards import GuardContext, Objection, guard
    from agents_run.tools.registry import TaskContext, ToolContext, ToolSet, tool_set
    from agents_run.tools.tool import Call, Tool, ToolError
    from agents_run.tools.trace_context import traceparent
    from agents_run.worker.worker import AttemptError, Worker
    from felix_broker.client.admin import Admin, connect_admin
    from felix_broker.client.agent import Agent, Identity, connect
    from felix_broker.client.answers import (
        Approval, Claim, Entry, Lease, Message, Page, PreviousAttempt, Reservation, Sent, Task,
    )
    from felix_broker.client.dicts import (
        Acknowledged, AgentStatus, AgentSummary, AgentTokens, ApprovalAnswer, Attempt, BudgetLeft, BudgetStatus,
        Deadline, FileConflict, Grant, HeldClaim, HeldLease, InviteSummary, LoggedCall, ModelCallFacts, ModelStep,
        NewInvite, NewRun, OpenQuestion, Receiver, ReceiverRemoval, ReceiverTest, Revocation, RunDeletion, RunEnding,
        RunListing, RunSummary, Settlement,
        TaskOutcome, TaskRedo, TaskSpec, TaskStatus, TaskUpdate, TasksCompleted, Teammate, ToolCallFacts, ToolStep,
        Verification, ViewsCredential, Waiting, Reading,
    )
    from felix_broker.client.masking import KeyMasker
    from felix_broker.client.memory_dicts import (
        AttachedSpace, Forgotten, ItemsImported, MemoryItem, NewItem, Remembered, SpaceDeletion, SpaceDetachment,
        SpaceSummary, SpaceVectors,
    )
    from felix_broker.client.people_dicts import AuditEntry, NewToken, NewUser, TokenSummary, UserSummary
    from felix_broker.client.service_dicts import (
        KeySummary, NewKey, ScheduleState, ServiceDeletion, ServiceDetails, ServiceRunner, ServiceSummary,
        ServiceVersion, ThreadSummary, Traffic, TurnError, TurnState, TurnStatus, TurnUsage, Utterance,
    )
    from felix_broker.client.session import Session
    from felix_broker.core.errors import Refused, Unavailable
    from felix_broker.core.evidence import (
        AdversarialTotals, Anomaly, CaseMessage, CaseResult, CaseSpec, DatasetSummary, Deleted, Difference, EvalResult,
        EvalSummary,
    )
    from felix_broker.core.policy import AfterUntrusted, GuardJudge, Guardrail
    from felix_broker.core.records import (
        AgentAdded, AgentGone, AgentJoined, AgentLeft, AgentRotated, ApprovalAsked, ApprovalDecided, ArtifactStored,
        BoardConflict, BoardDeleted, BoardPut, BudgetSet, ClaimEnded, CommandRefused, GrantChanged, InviteAdded,
        InviteRevoked, LeaseConflict, LeaseEnded, LeaseTaken, LogRecord, MailRead, MessageSent, ModelCall, OwnerChanged,
        RunCreated, RunEnded, RunImported, SpendReserved, SpendSettled, TaskClaimed, TaskDead, TaskExtended, TaskFailed,
        TaskFinished, TaskMoved, TaskPosted, TaskRelinked, TaskRequeued, TaskStuck, TaskUnfunded, TaskUpdated, ToolCall,
        ThreadOpened, TurnAccepted, TurnCounted, TurnEnded, TurnStarted,
        MemoryAttached, MemoryDetached, MemoryForgotten, MemoryRecalled, MemoryRemembered, RecalledItem, RunForked,
        GuardActed, PolicyApplied, TaskMarked,
    )
else:
    # Out of mypy's sight, or it would accept any name.
    def __getattr__(name):
        for module in map(import_module, _MODULES if name in __all__ else ()):
            if hasattr(module, name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__

__all__ = [
    "Acknowledged", "Admin", "AdversarialTotals", "AfterUntrusted", "Agent", "AgentAdded", "AgentGone", "AgentJoined",
    "AgentLeft", "AgentName", "AgentRotated", "AgentSpec", "AgentStatus", "AgentSummary", "AgentTokens", "Anomaly",
    "Approval", "ApprovalAnswer", "ApprovalAsked", "ApprovalDecided", "ArtifactStored", "AttachedSpace", "Attempt",
    "AttemptError", "AuditEntry", "BacklogOutcome", "BoardConflict", "BoardDeleted", "BoardPut", "Budget", "BudgetLeft",
    "BudgetSet", "BudgetStatus", "Call", "CaseMessage", "CaseResult", "CaseSpec", "ChangeOutcome", "Claim",
    "ClaimEnded", "CommandRefused", "Continuous", "DatasetSummary", "Deadline", "Deleted", "Difference", "Entry",
    "EvalResult", "EvalSummary", "Evals", "Event", "FileConflict", "Forgotten", "Grant", "GrantChanged", "GuardActed",
    "GuardContext", "GuardJudge", "Guardrail", "HeldClaim", "HeldLease", "Identity", "InviteAdded", "InviteRevoked",
    "InviteSummary", "ItemsImported", "Judge", "KeyMasker", "KeySummary", "Lease", "LeaseConflict", "LeaseEnded",
    "LeaseTaken", "Limits", "LogRecord", "LoggedCall", "MailRead", "Manifest", "McpServer", "Memory", "MemoryAttached",
    "MemoryDetached", "MemoryForgotten", "MemoryItem", "MemoryRecalled", "MemoryRemembered", "Message", "MessageSent",
    "ModelCall", "ModelCallFacts", "ModelStep", "NewInvite", "NewItem", "NewKey", "NewRun", "NewToken", "NewUser",
    "Notify", "OAuth", "Objection", "OpenQuestion", "Options", "OwnerChanged", "Page", "Peer", "Plugin", "PluginApi",
    "PluginCaller", "PluginJob", "PluginRequest", "PluginResponse", "PolicyApplied", "PostOptions", "PreviousAttempt",
    "Price", "Reading", "RecalledItem", "Receiver", "ReceiverRemoval", "ReceiverTest", "Refused", "Remembered",
    "Reservation", "Revocation", "RunCreated", "RunDeletion", "RunEnded", "RunEnding", "RunForked", "RunImported",
    "RunListing", "RunSummary", "RunningSwarm", "SandboxSpec", "ScheduleSpec", "ScheduleState", "Sent",
    "ServiceDeletion", "ServiceDetails", "ServiceRunner", "ServiceSpec", "ServiceSummary", "ServiceVersion", "Session",
    "Settlement", "SpaceDeletion", "SpaceDetachment", "SpaceSummary", "SpaceVectors", "SpendReserved", "SpendSettled",
    "Swarm", "SwarmResult", "Task", "TaskClaimed", "TaskContext", "TaskDead", "TaskExtended", "TaskFailed",
    "TaskFinished", "TaskMarked", "TaskMoved", "TaskOutcome", "TaskPosted", "TaskRedo", "TaskRelinked", "TaskRequeued",
    "TaskSpec", "TaskStatus", "TaskStuck", "TaskUnfunded", "TaskUpdate", "TaskUpdated", "TasksCompleted", "Teammate",
    "ThreadOpened", "ThreadSummary", "TokenSummary", "Tool", "ToolCall", "ToolCallFacts", "ToolContext", "ToolError",
    "ToolSet", "ToolStep", "Traffic", "TurnAccepted", "TurnCounted", "TurnEnded", "TurnError", "TurnStarted",
    "TurnState", "TurnStatus", "TurnUsage", "Unavailable", "UserSummary", "Utterance", "Verification",
    "ViewsCredential", "Waiting", "Web", "Worker", "connect", "connect_admin", "current_call", "function_tool", "guard",
    "pattern", "repeatable", "run_swarm", "start_swarm", "tool_set", "traceparent",
]
