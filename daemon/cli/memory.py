"""`roomside memory`: runs the fact sync, and copies facts to and from an agent's archive."""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from roomside.daemon.cli.common import ConfigOption, JsonOption, exit_with_error, load_config_or_exit
from roomside.daemon.logs import escape_control_characters, redact_secrets

if TYPE_CHECKING:
    from rich.progress import Progress

    from roomside.bridge.memory.clients.letta_archive import LettaArchive
    from roomside.bridge.memory.facts import Fact
    from roomside.bridge.memory.status import SyncStatus
    from roomside.bridge.memory.sync.foreground import ForegroundSync
    from roomside.daemon.config.schema import Config

app = typer.Typer(help="Sync facts between Stigmem, Letta's archive and Zep.", no_args_is_help=True)

AgentOption = Annotated[
    str | None,
    typer.Option(
        "--agent", metavar="NAME", help="Use the agent with this name or id. The default is letta.agent."
    ),
]

NO_STORE_MESSAGE = (
    "no store is configured: set STIGMEM_URL or ZEP_API_KEY (`push` and `pull` need only Letta)"
)
MAX_PRINTED_RECORD_ERRORS = 1000
LOCK_POLLS_BEFORE_MESSAGE = 10


@app.command("status")
def show_status(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show what is synced, pending and withheld. This command contacts no store."""
    from roomside.bridge.memory.status import SyncStatus
    from roomside.bridge.memory.sync.foreground import open_foreground_sync

    settings = load_config_or_exit(config)
    if not settings.memory.enabled:
        disabled_status = {"enabled": False, **asdict(SyncStatus())}
        print(json.dumps(disabled_status) if as_json else f"The sync is off: {NO_STORE_MESSAGE}.")
        return
    with _exit_on_error(), open_foreground_sync(settings.memory, settings.letta, settings.state_dir) as sync:
        if as_json:
            print(json.dumps({"enabled": True, **asdict(sync.get_status())}))
        else:
            _print_report(sync)


@app.command("sync")
def sync_stores(
    config: ConfigOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be sent, and send nothing.")
    ] = False,
) -> None:
    """Bring every store up to date now. This is safe while the daemon runs."""
    _run_sync(load_config_or_exit(config), dry_run=dry_run)


@app.command("retry")
def retry_failed(config: ConfigOption = None) -> None:
    """Queue again what a store refused or dropped, and then sync."""
    _run_sync(load_config_or_exit(config), requeue_failed=True)


@app.command("push")
def push_file(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(
            metavar="FILE", help="Read facts from this JSON or JSON Lines file. Give - for standard input."
        ),
    ],
    agent: AgentOption = None,
    config: ConfigOption = None,
) -> None:
    """Store a file of facts in an agent's archive, each once. This command needs only Letta."""
    from roomside.bridge.memory.export_policy import ExportPolicy, Redactor
    from roomside.bridge.memory.facts_file import FactsFileError, read_facts
    from roomside.bridge.memory.transfer import push_facts

    settings = load_config_or_exit(config)
    policy, redactor = (
        ExportPolicy.create_for_letta(settings.memory, settings.letta.url),
        Redactor(settings.memory),
    )
    file_name = getattr(file, "name", "<stdin>")
    counts: Counter[str] = Counter()
    error_count = 0

    def report_error(line_number: int, outcome: str, message: str) -> None:
        nonlocal error_count
        counts[outcome] += 1
        if (error_count := error_count + 1) <= MAX_PRINTED_RECORD_ERRORS:
            _print_error(f"{file_name}: line {line_number}: {message}")

    def iterate_exportable_facts() -> Iterator[tuple[int, Fact]]:
        for line_number, fact in read_facts(file):
            if isinstance(fact, str):
                report_error(line_number, "bad", fact)
            elif reason := policy.get_rejection_reason(fact):
                report_error(line_number, "withheld", f"withheld: {reason}")
            else:
                redacted_fact = redactor.redact_fact(fact)
                counts["redacted"] += redacted_fact != fact
                yield line_number, redacted_fact

    try:
        with _exit_on_error():
            facts = iterate_exportable_facts()
            if first_fact := next(facts, None):
                with (
                    _open_archive(settings, agent) as archive,
                    _lock_letta(settings),
                    _create_progress() as progress,
                ):
                    results = push_facts(archive, chain([first_fact], facts))
                    for result in progress.track(results, description="Pushing"):
                        if result.outcome == "refused":
                            report_error(result.index, "refused", result.error)
                        else:
                            counts[result.outcome] += 1
    except FactsFileError as error:
        exit_with_error(f"{file_name}: {error}")
    finally:
        if error_count > MAX_PRINTED_RECORD_ERRORS:
            _print_error(
                f"{file_name}: {error_count - MAX_PRINTED_RECORD_ERRORS:,} more errors are not shown"
            )
        if counts:
            others = (
                f", {counts[name]} {name}"
                for name in ("redacted", "withheld", "refused", "bad")
                if counts[name]
            )
            print(f"{counts['stored']} stored, {counts['present']} already there{''.join(others)}")
    if not counts:
        exit_with_error(f"{file_name} holds no facts")
    raise typer.Exit(int(error_count > 0))


@app.command("pull")
def pull_archive(
    agent: AgentOption = None,
    stigmem_only: Annotated[
        bool, typer.Option("--stigmem-only", help="Leave out the agent's own passages.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, which `push` reads.")] = False,
    config: ConfigOption = None,
) -> None:
    """Print an agent's archive as facts, oldest first. This command needs only Letta."""
    from roomside.bridge.memory.transfer import pull_facts

    settings = load_config_or_exit(config)
    scope, source = settings.memory.import_scope, settings.memory.stigmem.source_entity
    # A progress bar would corrupt output that reaches the terminal, directly or through a pipe.
    is_writing_to_file = sys.stdout.seekable() and not sys.stdout.isatty()
    with (
        _exit_on_error(),
        _open_archive(settings, agent) as archive,
        _create_progress(is_enabled=is_writing_to_file) as progress,
    ):
        facts = pull_facts(archive, scope, source, stigmem_only=stigmem_only)
        for fact in progress.track(facts, description="Pulling"):
            line = f"{fact.entity} | {fact.relation}: {fact.value.text} ({fact.scope})"
            print(json.dumps(fact.to_record()) if as_json else escape_control_characters(line))


def _run_sync(config: Config, *, dry_run: bool = False, requeue_failed: bool = False) -> None:
    from roomside.bridge.memory.sync.foreground import open_foreground_sync

    if not config.memory.enabled:
        exit_with_error(NO_STORE_MESSAGE)
    payload_count = 0

    def print_payload(job_name: str, text: str) -> None:
        nonlocal payload_count
        payload_count += 1
        print(escape_control_characters(f"{job_name} <- {text}"))

    with (
        _exit_on_error(),
        open_foreground_sync(
            config.memory, config.letta, config.state_dir, print_payload if dry_run else None
        ) as sync,
    ):
        if requeue_failed:
            sync.retry_failed()
        with _create_progress(is_enabled=not dry_run) as progress:
            _attach_progress(sync, progress)
            status = sync.run_to_completion()
        if dry_run:
            print(f"Dry run: {payload_count} would be sent.")
            _print_problems(status)
        else:
            _print_report(sync)
    raise typer.Exit(int(any(worker.problem or worker.pending for worker in status.workers)))


def _attach_progress(sync: ForegroundSync, progress: Progress) -> None:
    initial_status = sync.get_status()
    task_ids = {worker.name: progress.add_task(worker.name, total=None) for worker in initial_status.workers}

    def update_bars(status: SyncStatus) -> None:
        for worker, initial_worker in zip(status.workers, initial_status.workers, strict=True):
            is_feed = worker.name == "stigmem"
            completed = status.facts - initial_status.facts if is_feed else worker.sent - initial_worker.sent
            suffix = f" (waiting {worker.retry_at - time.time():.0f} s)" if worker.retry_at else ""
            total = None if is_feed else completed + worker.pending
            progress.update(
                task_ids[worker.name], description=worker.name + suffix, completed=completed, total=total
            )

    sync.on_status = update_bars


def _print_report(sync: ForegroundSync) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    status = sync.get_status()
    counter_names = ("sent", "pending", "withheld", "failed", "learned")
    table = Table("worker", "state", *(Column(name, justify="right") for name in counter_names), box=None)
    for worker in status.workers:
        cells = (f"{getattr(worker, name):,}" for name in counter_names if worker.name != "stigmem")
        table.add_row(worker.name, worker.state, *cells)
    print(f"{status.facts:,} facts in memory.db")
    Console(markup=False, emoji=False).print(table)
    for job in sync.jobs:
        for state, reason, entry_count, example_id in job.outbox.list_undelivered_groups():
            if state == "unconfirmed":
                reason = f"{reason or 'no response yet'}; it is sent again if it does not appear"
            print(_sanitize_line(f"{job.name}: {entry_count:,} {state}, such as {example_id}: {reason}"))
    _print_problems(status)


def _print_problems(status: SyncStatus) -> None:
    for worker in status.workers:
        if worker.problem:
            _print_error(f"{worker.name}: {worker.problem.rstrip('.')}. {worker.fix}")


def _print_error(message: str) -> None:
    print(_sanitize_line(message), file=sys.stderr)


def _sanitize_line(text: str) -> str:
    """Escape line breaks too, so that a fact's text cannot forge a line of the report."""
    return escape_control_characters(redact_secrets(text))


@contextmanager
def _exit_on_error() -> Iterator[None]:
    from roomside.bridge.database import DatabaseError
    from roomside.bridge.memory.errors import StoreError
    from roomside.bridge.memory.sync.job import describe_error

    try:
        yield
    except BrokenPipeError:
        raise
    except (StoreError, DatabaseError, OSError) as error:
        exit_with_error(". ".join(describe_error(error)))


@contextmanager
def _open_archive(config: Config, agent: str | None) -> Iterator[LettaArchive]:
    from roomside.bridge.memory.clients.letta_archive import LettaArchive, create_letta_client
    from roomside.bridge.memory.settings import get_secret_value

    if not (agent := agent or config.letta.agent):
        exit_with_error("no agent is selected: give --agent, or set letta.agent")
    token = get_secret_value(config.letta.token)
    with create_letta_client(config.letta.url, token, config.memory.timeout_seconds) as client:
        yield LettaArchive(client, agent)


@contextmanager
def _lock_letta(config: Config) -> Iterator[None]:
    from roomside.bridge.memory.storage.locks import acquire_store_lock

    poll_count = 0

    def report_contention() -> None:
        nonlocal poll_count
        if (poll_count := poll_count + 1) == LOCK_POLLS_BEFORE_MESSAGE:
            _print_error("Waiting for the sync or another push to finish with Letta...")

    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_store_lock(config.state_dir, "letta", report_contention))
        except OSError as error:
            if config.memory.enabled:
                exit_with_error(
                    f"cannot acquire the sync's lock: {error}. Run this as root or as the daemon's user"
                )
        yield


def _create_progress(*, is_enabled: bool = True) -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (is_enabled and sys.stderr.isatty()),
    )
