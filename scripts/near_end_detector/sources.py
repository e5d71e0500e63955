"""The signals of a training scene: made-up speakers, noise and playback. Each is drawn from `rng`."""

from functools import cache

import numpy as np
import soxr
from scipy.signal import butter, fftconvolve, lfilter

from roomside.audio.enums import Earcon
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE
from roomside.audio.output.earcons import generate_earcon
from tests.support.acoustics import (
    FULL_SCALE,
    SAMPLE_RATE,
    create_impulse_response,
    measure_speech_level_db,
)
from tests.support.speech import synthesize_speech

VOICES = ("assistant", "john", "kristin", "norman", "bryce", "en_GB-cori-high")
SCRIPT = """
Wait, that is not the one I meant.|Hold on a second.|No, the other one.|Stop it, please.|Cancel that.
Could you switch off the fan upstairs?|How much butter should go in?|Actually, make it Thursday evening.
Sorry, say that again more slowly.|Who was playing in the final?|Skip this part.|Okay, thanks, enough.
The museum opens at nine, and tickets cost twelve pounds each.
Sure, I have added cheese to your shopping list.
Jupiter has ninety five known moons, of which four are visible through binoculars.
Your parcel should arrive between two and six, although the driver may phone first.
Whisk three eggs with sugar until pale, then fold in the chopped hazelnuts.
Heavy showers will move north overnight, leaving a bright but chilly morning.
I could not find a song by that name. Shall I search for the artist?|Good morning!|All done.
A huge yellow moon hung low over the valley, while owls called from the woods.
Measure the shelf, mark both holes, and use a six millimetre bit.|Why?|Yes, of course.|Oh, never mind.
Stop.|No.|Louder.|Next one.|What time is it?|Turn the bedroom lamp blue.|Play something quieter.
We were away all year, and nobody knew our new number.|She sells fresh fish at the south quay.
Please remind me to ring the plumber around noon.|Is there enough oil in the boiler?
Many young engineers were only learning how a real railway runs.|Put it back, it's too hot to touch.
"""
SENTENCES = SCRIPT.strip().replace("\n", "|").split("|")


@cache
def load_clip(text, voice):
    pcm = synthesize_speech(text, voice).astype(np.float32)
    audible = np.flatnonzero(np.abs(pcm) > 300)
    return pcm[audible[0] : audible[-1]]


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_band_filter(rng, min_hz, max_hz, max_ratio, order=1):
    """Return a band-pass filter whose lower edge lies between `min_hz` and `max_hz`."""
    low_hz = draw_log_uniform(rng, min_hz, max_hz)
    high_hz = min(low_hz * draw_log_uniform(rng, 1.2, max_ratio), 7900)
    return butter(order, [low_hz, high_hz], "band", fs=SAMPLE_RATE)


def draw_voice(rng):
    """Return a function that draws a sentence of one made-up speaker: a voice, resampled and equalised."""
    voice, speed = rng.choice(VOICES), draw_log_uniform(rng, 0.75, 1.35)
    tilt, peak_gain = rng.uniform(-0.8, 0.8), rng.uniform(-0.6, 2.5)
    peak_filter = draw_band_filter(rng, 150, 4000, 2.5)
    cutoffs_hz = draw_log_uniform(rng, 40, 350), min(draw_log_uniform(rng, 3400, 20_000), 7900)
    channel_filter = butter(2, cutoffs_hz, "band", fs=SAMPLE_RATE)

    def draw_sentence():
        clip = load_clip(str(rng.choice(SENTENCES)), str(voice))
        clip = soxr.resample(clip, speed * rng.uniform(0.95, 1.05), 1, "LQ")
        clip = lfilter([1, -tilt], [1], clip + peak_gain * lfilter(*peak_filter, clip))
        clip = lfilter(*channel_filter, clip)
        return clip * 10 ** ((rng.uniform(-3, 3) - 20 - measure_speech_level_db(clip)) / 20)

    return draw_sentence


def draw_noise_burst(rng, min_hz=100, max_hz=2000, max_ratio=12):
    """Return a breath or a rumble: up to 0.5 s of noise with a smooth envelope and a peak RMS of about 1."""
    sample_count = rng.integers(1200, 8000)
    band_filter = draw_band_filter(rng, min_hz, max_hz, max_ratio, rng.integers(1, 3))
    burst = lfilter(*band_filter, rng.standard_normal(sample_count))
    return burst / burst.std() * np.hanning(sample_count) ** rng.uniform(0.2, 1)


def draw_noise(rng, sample_count):
    """Return coloured noise, sometimes with hum, slow modulation or the transients of a kitchen."""
    time = np.arange(sample_count) / SAMPLE_RATE
    noise = lfilter([1], [1, -rng.choice([0, 0.6, 0.9, 0.98, 0.995])], rng.standard_normal(sample_count))
    noise /= noise.std()
    for _ in range(rng.choice([0, 0, 0, 0, 1, 3])):
        noise += rng.uniform(0, 1.5) * np.sin(2 * np.pi * draw_log_uniform(rng, 50, 4000) * time)
    if rng.random() < 0.3:
        noise *= np.exp(rng.uniform(0, 0.8) * np.sin(2 * np.pi * rng.uniform(0.1, 1.5) * time))

    def add_burst(burst, max_gain):
        start = rng.integers(sample_count - len(burst))
        noise[start : start + len(burst)] += burst * draw_log_uniform(rng, 2, max_gain)

    for _ in range(rng.choice([0, 0, 2, 6, 15])):
        impact = lfilter(*draw_band_filter(rng, 60, 3500, 8), rng.standard_normal(8000))
        add_burst(impact * np.exp(-time[:8000] / draw_log_uniform(rng, 0.003, 0.1)) / impact.std(), 40)
    for _ in range(rng.choice([0, 0, 2, 5])):
        add_burst(draw_noise_burst(rng), 25)
    for _ in range(rng.choice([0, 0, 3, 10])):
        add_burst(draw_noise_burst(rng, 40, 250, 4), 40)
    return noise


def draw_render(rng, sample_count):
    """Return replies with pauses, sometimes with earcons, breaths, or a recording's noise and reverb."""
    draw_sentence, parts = draw_voice(rng), [np.zeros(rng.choice([0, 2000, 8000, 8000]))]
    earcon_probability, max_pause_seconds = 0.35, rng.choice([0.4, 1.2, 2])
    while sum(map(len, parts)) < sample_count:
        if rng.random() < earcon_probability:
            earcon = generate_earcon(list(Earcon)[rng.integers(len(Earcon))]).astype(np.float32)
            parts += [soxr.resample(earcon, OUTPUT_SAMPLE_RATE * rng.uniform(0.8, 1.2), SAMPLE_RATE)]
            parts += [np.zeros(rng.integers(4000, 24_000))]
        earcon_probability = 0.05
        if rng.random() < 0.4:
            parts += [draw_noise_burst(rng) * draw_log_uniform(rng, 30, 800), np.zeros(rng.integers(3000))]
        parts += [
            draw_sentence(),
            np.zeros(int(SAMPLE_RATE * draw_log_uniform(rng, 0.08, max_pause_seconds))),
        ]
    render = np.concatenate(parts)[:sample_count]
    if rng.random() < 0.3:
        response = create_impulse_response(rng.integers(2**31), rng.uniform(0.15, 0.5), rng.uniform(3, 18))
        render = fftconvolve(render, response)[:sample_count]
    if rng.random() < 0.5:
        render += draw_noise(rng, sample_count) * FULL_SCALE * 10 ** (rng.uniform(-75, -45) / 20)
    return (render * 10 ** (rng.uniform(-12, 5) / 20)).clip(-32767, 32767).astype(np.int16)
