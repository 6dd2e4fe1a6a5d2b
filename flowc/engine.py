"""All that a target may import of flowc at run time. Its compiler also has `flowc.targets`.

`docs/writing-a-target.md` shows the main names at work.
"""

from flowc.actions.call import Call
from flowc.actions.map import Map
from flowc.actions.subflow import SubFlow
from flowc.codegen.source import StaleCode
from flowc.errors import (
    ApprovalDenied,
    FlowcError,
    FlowError,
    InputError,
    InvalidUpdate,
    LogGap,
    MissingExtra,
    MissingKey,
    ResumeError,
    StoreError,
    ThreadBusy,
    Unstorable,
    UsageError,
)
from flowc.events import Event, Listener, publish
from flowc.forks import ForkAware, in_forked_child
from flowc.hosting.deployment import Deployment, Probe
from flowc.hosting.log import RunLog, pack, request_tag, shape_record, unpack
from flowc.hosting.native import ClientMisled, Inexpressible, NativeClient, Place, Seen
from flowc.hosting.opening import Begin, Opened, Resume, open_run
from flowc.hosting.remote import Pace, RemoteDispatcher, carry_out, dump_halt, load_halt
from flowc.hosting.supersteps import FrameSteps, Supersteps
from flowc.hosting.wiring import Wiring
from flowc.ir.graph import END, Action, FlowGraph, Node, Route
from flowc.ir.shape import differences, shape_of
from flowc.kernel.context import Context
from flowc.kernel.drafts import Drafts, drafts_in, with_drafts
from flowc.kernel.frame import Frame, all_of
from flowc.kernel.journal import WAITING
from flowc.kernel.late_results import LINGER, Ending, LateResults
from flowc.kernel.observers import Proceed
from flowc.kernel.outcome import HALTS, Halt, Outcome
from flowc.kernel.position import ready_among
from flowc.kernel.progress import Progress, Scopes
from flowc.kernel.raised import masked_error
from flowc.kernel.records import Record
from flowc.kernel.refit import changed_flow
from flowc.kernel.result import FlowResult
from flowc.kernel.run import Run
from flowc.kernel.session import DEFAULT_MAX_STEPS, Options
from flowc.kernel.tasks import task_owner
from flowc.models.messages import PROVIDER_FIELDS, as_message
from flowc.models.protocol import DISCARDED, Message, as_reply
from flowc.observing.observer import Observer
from flowc.observing.propagation import current_span, within_span
from flowc.observing.tracing import trace
from flowc.parsing import parse_json
from flowc.requests import Answer, Paused, Reply, Request, as_json_reply, reply_from_dict
from flowc.runners.base import Replies, Runner, RunnerOptions
from flowc.state.codec import Codec, Json, as_text, digest, dumps, plain, thaw
from flowc.state.json_data import JsonData, as_json_data, read_number
from flowc.state.media import content_of_result
from flowc.state.merge import Reset
from flowc.state.schema import Schema, Values
from flowc.state.sealing import Sealer, holds_secret, is_sealed
from flowc.state.secrets import MASK, MASK_ADVICE, Secrets, has_mask
from flowc.state.shown import shown, shown_output, shown_state
from flowc.state.state import State, apply_delta
from flowc.stores import StoreLocation, open_store
from flowc.stores.base import UNFINISHED, RunInfo, Store
from flowc.stores.engine_database import EngineDatabase, EngineTables
from flowc.tools.executor import Executor
from flowc.tools.foreign import around_langchain
from flowc.tools.functions import arity, as_async
from flowc.tools.ledger import Ledger, LedgerEntry
from flowc.tools.loop import KeptLoop
from flowc.tools.site import MessagePlace, ToolCall
from flowc.tools.tool import Tool, in_node

__all__ = [
    "DEFAULT_MAX_STEPS",
    "DISCARDED",
    "END",
    "HALTS",
    "LINGER",
    "MASK",
    "MASK_ADVICE",
    "PROVIDER_FIELDS",
    "UNFINISHED",
    "WAITING",
    "Action",
    "Answer",
    "ApprovalDenied",
    "Begin",
    "Call",
    "ClientMisled",
    "Codec",
    "Context",
    "Deployment",
    "Drafts",
    "Ending",
    "EngineDatabase",
    "EngineTables",
    "Event",
    "Executor",
    "FlowError",
    "FlowGraph",
    "FlowResult",
    "FlowcError",
    "ForkAware",
    "Frame",
    "FrameSteps",
    "Halt",
    "Inexpressible",
    "InputError",
    "InvalidUpdate",
    "Json",
    "JsonData",
    "KeptLoop",
    "LateResults",
    "Ledger",
    "LedgerEntry",
    "Listener",
    "LogGap",
    "Map",
    "Message",
    "MessagePlace",
    "MissingExtra",
    "MissingKey",
    "NativeClient",
    "Node",
    "Observer",
    "Opened",
    "Options",
    "Outcome",
    "Pace",
    "Paused",
    "Place",
    "Probe",
    "Proceed",
    "Progress",
    "Record",
    "RemoteDispatcher",
    "Replies",
    "Reply",
    "Request",
    "Reset",
    "Resume",
    "ResumeError",
    "Route",
    "Run",
    "RunInfo",
    "RunLog",
    "Runner",
    "RunnerOptions",
    "Schema",
    "Scopes",
    "Sealer",
    "Secrets",
    "Seen",
    "StaleCode",
    "State",
    "Store",
    "StoreError",
    "StoreLocation",
    "SubFlow",
    "Supersteps",
    "ThreadBusy",
    "Tool",
    "ToolCall",
    "Unstorable",
    "UsageError",
    "Values",
    "Wiring",
    "all_of",
    "apply_delta",
    "arity",
    "around_langchain",
    "as_async",
    "as_json_data",
    "as_json_reply",
    "as_message",
    "as_reply",
    "as_text",
    "carry_out",
    "changed_flow",
    "content_of_result",
    "current_span",
    "differences",
    "digest",
    "drafts_in",
    "dump_halt",
    "dumps",
    "has_mask",
    "holds_secret",
    "in_forked_child",
    "in_node",
    "is_sealed",
    "load_halt",
    "masked_error",
    "open_run",
    "open_store",
    "pack",
    "parse_json",
    "plain",
    "publish",
    "read_number",
    "ready_among",
    "reply_from_dict",
    "request_tag",
    "shape_of",
    "shape_record",
    "shown",
    "shown_output",
    "shown_state",
    "task_owner",
    "thaw",
    "trace",
    "unpack",
    "with_drafts",
    "within_span",
]
