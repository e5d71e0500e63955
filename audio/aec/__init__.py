"""Acoustic echo cancellation (AEC) and near-end speech detection."""

from roomside.audio.aec.canceller import AecOutput, EchoCanceller, EchoStats
from roomside.audio.aec.constants import BLOCK_SAMPLES
from roomside.audio.aec.dc_blocker import DcBlocker
from roomside.audio.aec.double_talk_detector import DoubleTalkDetector

__all__ = ["BLOCK_SAMPLES", "AecOutput", "DcBlocker", "DoubleTalkDetector", "EchoCanceller", "EchoStats"]
