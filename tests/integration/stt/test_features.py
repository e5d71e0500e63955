import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from roomside.audio.stt.whisper.features import LogMelExtractor

samples = np.random.default_rng(0).normal(0, 0.1, 16000).astype(np.float32)
features = LogMelExtractor(80).extract_features(samples, 2)
assert not {"av", "ctranslate2"} & set(sys.modules)

from faster_whisper.feature_extractor import FeatureExtractor

assert np.array_equal(features[0], FeatureExtractor()(samples, padding=16000))
"""


def test_features_match_faster_whisper_without_importing_its_runtimes():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
