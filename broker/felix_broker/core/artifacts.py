"""Artifacts: text too long for a record, kept once under its SHA-256. The log says only that one exists."""

from typing import Annotated, Any

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.commands import Command, Count, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.records import ArtifactStored, LogRecord
from felix_broker.core.rules import Decision, Record, Turn, decides, folds
from felix_broker.core.state import Artifact, State


class PutArtifact(Command):
    ref: Ref
    size: Count
    offset: Count
    data: Annotated[bytes, Field(strict=True)]


class GetArtifact(Command):
    ref: Ref
    offset: Count = 0


def text_names(field: str) -> tuple[str, ...]:
    return field, f"{field}_ref", f"{field}_bytes", f"{field}_preview"


def text_fields(state: State, field: str, text: str, ref: str | None) -> dict[Any, Any]:
    """A text as records hold it: whole, or absent with its artifact's particulars in its place."""
    if ref is None:
        return {field: text}
    artifact = find_artifact(state, ref)
    return {f"{field}_ref": ref, f"{field}_bytes": artifact.bytes, f"{field}_preview": artifact.preview}


def preview(record: Record, field: str) -> str:
    return str(record.get(field) or record.get(f"{field}_preview", ""))[: limits.PREVIEW_CHARS]


@decides("artifact.write", tokens=("agent", "runtime"))
def artifact_put(turn: Turn, command: PutArtifact) -> Decision:
    """Admits one chunk. The service keeps the bytes, and logs `stored` once all are in and their hash is right."""
    if command.size > limits.ARTIFACT_BYTES:
        raise Refused(
            "too_large", f"A text may have at most {limits.ARTIFACT_BYTES:,} bytes; this has {command.size:,}."
        )
    known = turn.state.artifacts.get(command.ref)
    if known is None and turn.agent.artifact_bytes + command.size > limits.ARTIFACT_BYTES_PER_AGENT:
        raise Refused("too_large", f"An agent may store at most {limits.ARTIFACT_BYTES_PER_AGENT:,} bytes in a run.")
    return Decision([], {"stored": known is not None})


def stored(state: State, ref: str, size: int, start: str, by: str) -> list[LogRecord]:
    if ref in state.artifacts:
        return []
    return [{"by": by, "kind": "artifact_stored", "ref": ref, "bytes": size, "preview": start[: limits.PREVIEW_CHARS]}]


@decides(None, "reads", tokens=("agent", "runtime"))
def artifact_get(turn: Turn, command: GetArtifact) -> Decision:
    """Knowing the hash is the permission: it can only have come from the text, or from a record that one may read."""
    return Decision([], {"bytes": find_artifact(turn.state, command.ref).bytes})


def find_artifact(state: State, ref: str) -> Artifact:
    if ref not in state.artifacts:
        raise Refused("not_found", f"This run has no artifact {ref}. Check the ref.", {"ref": ref})
    return state.artifacts[ref]


@folds
def artifact_stored(state: State, record: ArtifactStored) -> None:
    state.artifacts[record["ref"]] = Artifact(record["bytes"], record["preview"])
    state.agents[record["by"]].artifact_bytes += record["bytes"]
