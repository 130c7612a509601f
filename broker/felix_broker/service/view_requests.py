"""What a reader of views may ask of JetStream. A request is never passed on: a new one is built from its safe parts."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from felix_broker.store.streams import RunAddress
from felix_broker.store.view_layout import VIEWS, View
from felix_broker.wire import subjects

_SECOND_NS = 10**9
_ABANDONED_NS = 30 * _SECOND_NS
_INBOX_LEAF = re.compile(r"(\.[\w-]{1,64}){1,3}", re.ASCII)

Subject = Annotated[str, Field(pattern=r"^[A-Za-z0-9_$=/*>.-]*$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class ApiRefusal(Exception):
    """A refusal in the shape of JetStream's own, which stock clients turn into their usual errors."""

    def __init__(self, code: int, description: str, err_code: int = 10003) -> None:
        super().__init__(description)
        self.answer = {"error": {"code": code, "err_code": err_code, "description": description}}


class FindStream(BaseModel):
    subject: Subject = ""


class GetMessage(BaseModel):
    seq: Count | None = None
    last_by_subj: Subject | None = None
    next_by_subj: Subject | None = None


class _Consumer(BaseModel):
    deliver_subject: str = ""
    filter_subject: Subject = ""
    filter_subjects: list[Subject] | None = Field(None, max_length=1)
    durable_name: str | None = None
    ack_policy: str = "none"
    deliver_policy: Literal["all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"] = "all"
    opt_start_seq: Count | None = None
    opt_start_time: str | None = None
    headers_only: bool | None = None
    flow_control: bool | None = None
    idle_heartbeat: Count | None = None


class CreateConsumer(BaseModel):
    config: _Consumer


@dataclass(frozen=True)
class Reader:
    """Whom a request is from. The server lets a credential publish only under its own `api_prefix`."""

    run: RunAddress
    credential: str

    @property
    def api_prefix(self) -> str:
        return subjects.view_api(*self.run, self.credential)

    def has_inbox(self, subject: str) -> bool:
        inbox = subjects.inbox(self.api_prefix)
        return subject.startswith(inbox) and _INBOX_LEAF.fullmatch(subject, len(inbox)) is not None

    def view(self, stream: str) -> View:
        for view in VIEWS:
            if view.stream(self.run.tenant) == stream:
                return view
        raise ApiRefusal(404, "stream not found", 10059)

    def streams(self, request: FindStream) -> list[str]:
        tenant = self.run.tenant
        found = (view for view in VIEWS if not request.subject or request.subject.startswith(f"{view.prefix(tenant)}."))
        return [view.stream(tenant) for view in found]

    def may_see(self, view: View, subject: str) -> bool:
        return f"{subject}.".startswith(f"{view.prefix(self.run.tenant)}.{self.run.run_id}.")

    def narrowed(self, view: View, subject: str) -> str:
        """A request for a whole view is taken to mean the run's part of it."""
        prefix = view.prefix(self.run.tenant)
        own = f"{prefix}.{self.run.run_id}.>"
        if subject in ("", ">", f"{prefix}.>"):
            return own
        if not self.may_see(view, subject):
            raise ApiRefusal(403, f"This credential reads only {own}")
        return subject

    def lookup(self, view: View, request: GetMessage) -> dict[str, Any]:
        """A lookup by sequence alone can find any run's message, so its answer must pass `may_see`."""
        if request.last_by_subj:
            return {"last_by_subj": self.narrowed(view, request.last_by_subj)}
        if request.next_by_subj:
            return {"seq": request.seq or 0, "next_by_subj": self.narrowed(view, request.next_by_subj)}
        return {"seq": request.seq or 0}

    def consumer(self, view: View, request: CreateConsumer, name: str) -> dict[str, Any]:
        asked = request.config
        if asked.durable_name or asked.ack_policy != "none" or not asked.deliver_subject:
            raise ApiRefusal(400, "This credential can only watch. Use an ordered push consumer.")
        if not self.has_inbox(asked.deliver_subject):
            raise ApiRefusal(403, f"The deliver subject must be under {subjects.inbox(self.api_prefix)}")
        kept = {"deliver_subject", "deliver_policy", "opt_start_seq", "opt_start_time", "headers_only", "flow_control"}
        return asked.model_dump(include=kept, exclude_none=True) | {
            "name": name,
            # Never `filter_subjects`: a 2.9 server ignores it, and would deliver every run.
            "filter_subject": self.narrowed(view, (asked.filter_subjects or [asked.filter_subject])[0]),
            "idle_heartbeat": max(asked.idle_heartbeat, _SECOND_NS) if asked.idle_heartbeat else 0,
            "ack_policy": "none",
            "inactive_threshold": _ABANDONED_NS,
            "mem_storage": True,
            "num_replicas": 1,
        }
