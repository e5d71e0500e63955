"""The spoken commands about background runs: their status, and their waiting answers."""

from collections.abc import Callable, Sequence
from functools import partial

from roomside.daemon.clock import Clock
from roomside.daemon.conversation.events import CommandReply
from roomside.daemon.intents.commands import PlayWaitingAnswer, ReportRuns
from roomside.daemon.intents.phrases import Phrases, split_words
from roomside.daemon.room.status import RunStatus
from roomside.daemon.room.waiting_answers import WaitingAnswers


class RunCommands:
    """`list_runs` returns the unfinished turns of every room."""

    def __init__(
        self,
        phrases: Phrases,
        clock: Clock,
        waiting_answers: WaitingAnswers,
        list_runs: Callable[[], Sequence[RunStatus]],
    ) -> None:
        self._phrases = phrases
        self._clock = clock
        self._waiting_answers = waiting_answers
        self._list_runs = list_runs

    def match_command(self, text: str, agent: str | None) -> ReportRuns | PlayWaitingAnswer | None:
        """With no run and no waiting answer, the same words are a request for the agent."""
        phrases = self._phrases
        words = phrases.remove_entries(phrases.remove_fillers(split_words(text)), "polite")
        asks_for_status = words in phrases.get_entries("run_status")
        if not (asks_for_status or words in phrases.get_entries("play_answer")):
            return None
        has_answer = self._waiting_answers.list_answers(agent)
        if self._find_runs(agent) and (asks_for_status or not has_answer):
            return ReportRuns(agent)
        return PlayWaitingAnswer(agent) if has_answer else None

    def report_runs(self, agent: str | None) -> CommandReply:
        runs_by_agent = {run.agent: run for run in reversed(self._find_runs(agent))}
        return CommandReply(" ".join(map(self._describe_run, runs_by_agent.values())))

    def play_waiting_answer(self, agent: str | None) -> CommandReply:
        if not (answers := self._waiting_answers.list_answers(agent)):
            return CommandReply("")
        answer = answers[0]
        suffix = f"\n\n{self._phrases.format_phrase('more_answers')}" if len(answers) > 1 else ""
        return CommandReply(
            answer.reply + suffix, answer.agent, partial(self._waiting_answers.remove_answers, answer.id)
        )

    def _find_runs(self, agent: str | None) -> list[RunStatus]:
        return [run for run in self._list_runs() if agent in (None, run.agent) and run.phase != "queued"]

    def _describe_run(self, run: RunStatus) -> str:
        minutes = int(self._clock.get_unix_time() - run.started_at) // 60
        key = "run_status_minutes" if minutes >= 2 else "run_status"
        return self._phrases.format_phrase(key, agent=run.agent, minutes=minutes)
