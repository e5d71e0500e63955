"""Every timeout and bound of a conversation."""

from collections.abc import Mapping
from dataclasses import dataclass

from roomside.daemon.conversation.states import ConfirmationState, InputState, PlaybackState, RunState


@dataclass(frozen=True)
class ConversationLimits:
    wake_window_seconds: float = 6.0
    follow_up_seconds: float = 8.0
    max_follow_up_count: int = 9
    max_barge_in_count: int = 3
    """Consecutive barge-ins with no completed reply. A television never lets a reply finish."""
    continuation_seconds: float = 2.2
    """From the end of a request to the detection of the speech that extends it."""
    min_continuation_window_seconds: float = 0.5
    """From the transcript, for boards on which transcription takes longer than `continuation_seconds`."""
    max_continued_request_seconds: float = 60.0
    max_utterance_seconds: float = 120.0
    max_merged_characters: int = 4000
    resend_seconds: float = 120.0
    """The text of a cancelled request is not resent after this long."""

    run_seconds: float = 1200.0
    first_cue_seconds: float = 5.0
    cue_interval_seconds: float = 15.0
    background_after_seconds: float = 10.0
    busy_notice_seconds: float = 1.0
    """How long a request waits for another room's run before the user is told."""
    text_activity_seconds: float = 2.0
    """A run stays in the foreground this long after it wrote text, which is probably its answer."""
    defer_answer_after_seconds: float = 60.0

    confirmation_seconds: float = 10.0
    silent_confirmation_seconds: float = 60.0
    retraction_seconds: float = 0.8

    @property
    def input_timeouts(self) -> Mapping[InputState, float]:
        return {
            InputState.WAKE_WINDOW: self.wake_window_seconds,
            InputState.FOLLOW_UP_WINDOW: self.follow_up_seconds,
            InputState.CONTINUATION_WINDOW: self.continuation_seconds,
            InputState.ADDRESSED_SPEECH: self.max_utterance_seconds,
            InputState.UNADDRESSED_SPEECH: self.max_utterance_seconds,
        }

    @property
    def playback_timeouts(self) -> Mapping[PlaybackState, float]:
        return {
            PlaybackState.STARTING: 60.0,
            PlaybackState.PLAYING: 3600.0,
            PlaybackState.PAUSED: self.max_utterance_seconds + 60.0,
            PlaybackState.CANCELLING: 5.0,
        }

    @property
    def run_timeouts(self) -> Mapping[RunState, float]:
        """A queued run has no deadline of its own: it is sent when the turns before it end."""
        active_states = (RunState.THINKING, RunState.TOOL_WORKING, RunState.CANCELLING)
        return dict.fromkeys(active_states, self.run_seconds)

    @property
    def confirmation_timeouts(self) -> Mapping[ConfirmationState, float]:
        return {
            ConfirmationState.QUEUED: 240.0,
            ConfirmationState.ASKING: 300.0,
            ConfirmationState.AWAITING_ANSWER: self.confirmation_seconds,
            ConfirmationState.AWAITING_RETRACTION: self.retraction_seconds,
        }
