"""Cases of the `limits` benchmark for the files and text that commands read."""

import gzip
import json
import struct
import subprocess
import tarfile
from functools import partial

from scripts.benchmarks.limits_cases import Growth, Refusal, get_command_error, measure_command
from tests.support.daemon import write_config
from tests.support.processes import find_free_port

SENTENCE = "On 3 May, **Dr. Lee** paid $4.50 for 2 kg at 7:05 a.m. "
SIP = {"server": "127.0.0.1:9", "username": "a", "password": "secret", "allow": ["101"], "pin": "4821"}


def create_names(count):
    return [f"Name{index}" for index in range(count)]


def generate_config_cases(directory, letta):
    def get_error(text):
        (path := directory / "invalid.toml").write_text(text)
        return get_command_error("say", "--dry-run", "Hello", "-c", path)

    def get_section_error(sections):
        return get_error(write_config(directory, **sections).read_text())

    def measure_agents(count):
        agents = {name: {"aliases": [f"{name}a"]} for name in create_names(count)}
        config = write_config(directory, letta=letta, agents=agents)
        return measure_command("ask", "Name1, what is new?", "-c", config, expected="offline")

    def measure_text(character_count, pronunciation_count=0):
        (path := directory / "text").write_text((SENTENCE * 4000)[:character_count])
        pronunciations = dict.fromkeys(create_names(pronunciation_count), "name")
        config = write_config(directory, tts={"pronunciations": pronunciations})
        with path.open() as text:
            return measure_command("say", "--dry-run", "-", "-c", config, stdin=text)

    def get_endless_input_error(*arguments):
        with subprocess.Popen(["yes", "word"], stdout=subprocess.PIPE) as source:
            config = write_config(directory, letta=letta, audio={"transport": "none"})
            return get_command_error(*arguments, "-c", config, stdin=source.stdout)

    yield Refusal("config: size", "1,000,000 characters", partial(get_error, "#" * 1_000_001))
    yield Refusal("config: nesting", "not valid TOML", partial(get_error, "a = " + "[" * 100_000))
    for name, expected, sections in (
        ("pronunciations", "1,000", {"tts": {"pronunciations": dict.fromkeys(create_names(1001), "a")}}),
        ("a pronunciation", "100 characters", {"tts": {"pronunciations": {"a": "b" * 101}}}),
        ("vocabulary", "500 characters", {"listening": {"vocabulary": ["a" * 501]}}),
        ("extra wake words", "at most 8", {"wake": {"extra_words": [f"{n}.json" for n in create_names(9)]}}),
        ("redaction patterns", "at most 100", {"memory": {"redact": create_names(101)}}),
        ("stored turns", "100000", {"transcripts": {"max_turns": 100_001}}),
        ("satellites", "48", {"satellites": {"max_rooms": 49}}),
        ("browser calls", "32", {"admin": {"voice_sessions": 33}}),
        ("telephone calls", "16", {"sip": SIP | {"max_calls": 17}}),
        ("PIN", "12 digits", {"sip": SIP | {"pin": "1" * 13}}),
    ):
        yield Refusal(f"config: {name}", expected, partial(get_section_error, sections))
    yield Growth("config: agents", 100, measure_agents)
    yield Growth("text: characters of a reply", 20_000, measure_text)
    yield Growth("text: pronunciations", 100, partial(measure_text, 20_000))
    for expected, arguments in (
        ("20,000 characters", ("say", "-")),
        ("200,000 characters", ("say", "--dry-run", "-")),
        ("10,000 characters", ("setup", "--yes", "--no-check", "--token-file", "-")),
    ):
        name = f"text: endless input to `{' '.join(arguments)}`"
        yield Refusal(name, expected, partial(get_endless_input_error, *arguments))
    yield Refusal("text: `ask`", "20,000 characters", partial(get_endless_input_error, "ask", "a" * 20_001))


def generate_backup_cases(directory):
    path = directory / "backup.tar.gz"

    def encode_member(name, content=b"", size=None, member_type=tarfile.REGTYPE):
        member = tarfile.TarInfo(name)
        member.size, member.type = size or len(content), member_type
        return member.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % tarfile.BLOCKSIZE)

    def write_archive(members, zero_megabytes=0, manifest=b'{"format": 1}'):
        config = f"state_dir = '{directory}/restored'".encode()
        head = encode_member("manifest.json", manifest) + encode_member("config.toml", config)
        zeros = gzip.compress(bytes(2**20)) * zero_megabytes
        path.write_bytes(gzip.compress(head + members) + zeros + gzip.compress(bytes(1024)))
        return "restore", path, "--force", "-c", directory / "restored.toml"

    def get_error(*arguments, **options):
        return get_command_error(*write_archive(*arguments, **options))

    def measure_restore(megabytes):
        return measure_command(*write_archive(encode_member("models/a", size=megabytes << 20), megabytes))

    members = b"".join(encode_member(f"models/{index}") for index in range(999))
    yield Refusal("backup: files", "over 1000 files", partial(get_error, members))
    yield Refusal("backup: size", "8 GiB", partial(get_error, encode_member("models/a", size=8 * 2**30)))
    manifest = b'{"format": 1}'.rjust(1_000_001)
    yield Refusal("backup: manifest", "manifest", partial(get_error, b"", manifest=manifest))
    header = encode_member("header", size=2**31, member_type=tarfile.XHDTYPE)
    yield Refusal("backup: a 2 GiB tar header", "64 KiB", partial(get_error, header, 2048))
    yield Growth("backup: MiB", 10, measure_restore)


def generate_facts_cases(directory, letta):
    """A `local` fact is read and withheld, so these need no server."""

    def write_facts(text):
        (path := directory / "facts.jsonl").write_text(text)
        return "memory", "push", path, "-c", write_config(directory, letta=letta)

    def encode_fact(**fields):
        return json.dumps({"entity": "a", "relation": "b", "value": "c", "scope": "local"} | fields) + "\n"

    for name, expected, create_text in (
        ("size", "64 MiB", lambda: encode_fact().ljust(64 * 2**20 + 1)),
        ("a record", "4,194,304", lambda: encode_fact(value="a" * 2**22)),
        ("a value", "262,144", lambda: encode_fact(value="a" * 262_145)),
        ("a field", "2048", lambda: encode_fact(entity="a" * 2049)),
        ("nesting", "nested", lambda: '{"value": ' + "[" * 500_000),
        ("a 6 MB CSV", "CSV", lambda: "a,b\n" * 1_500_000),
    ):
        yield Refusal(f"facts: {name}", expected, lambda f=create_text: get_command_error(*write_facts(f())))
    long_fact = encode_fact(value="a" * 2000).ljust(4096)
    yield Growth(
        "facts: MiB",
        6,
        lambda size: measure_command(*write_facts(long_fact * 256 * size), expected="withheld"),
    )
    yield Growth(
        "facts: records",
        5000,
        lambda count: measure_command(*write_facts(encode_fact() * count), expected="withheld"),
    )


def generate_audio_cases(directory, letta):
    path = directory / "audio.wav"

    def write_silence(seconds, sample_rate=16_000, channel_count=1, has_size=True):
        frame_bytes = 2 * channel_count
        size = int(seconds * sample_rate) * frame_bytes
        fields = (1, channel_count, sample_rate, sample_rate * frame_bytes, frame_bytes, 16)
        with path.open("wb") as file:
            file.write(struct.pack("<4sI8sIHHIIHH", b"RIFF", 36 + size, b"WAVEfmt ", 16, *fields))
            file.write(struct.pack("<4sI", b"data", size if has_size else 0))
            file.truncate(44 + size)
        return path, "-c", write_config(directory, letta=letta)

    def get_error(*arguments, **options):
        return get_command_error("ask", "--wav", *write_silence(*arguments, **options))

    def get_pipe_error():
        _, *options = write_silence(8400)
        with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as source:
            return get_command_error("ask", "--wav", "/dev/stdin", *options, stdin=source.stdout)

    yield Refusal("audio: duration", "10 minutes", partial(get_error, 601))
    yield Refusal("audio: duration at 192 kHz", "10 minutes", partial(get_error, 601, 192_000, 8))
    yield Refusal("audio: channels", "the limit is 32", partial(get_error, 1, channel_count=33))
    yield Refusal("audio: 32 channels, 151 s", "32 channels", partial(get_error, 151, channel_count=32))
    yield Refusal("audio: 32 channels, 600 s", "32 channels", partial(get_error, 600, channel_count=32))
    yield Refusal("audio: a high sample rate", "768000 Hz", partial(get_error, 1, 768_001))
    yield Refusal("audio: a low sample rate", "1000 to", partial(get_error, 1, 999))
    yield Refusal("audio: no data size", "256 MiB", partial(get_error, 8400, has_size=False))
    yield Refusal("audio: a pipe", "256 MiB", get_pipe_error)
    yield Growth(
        "audio: seconds of silence to `ask`",
        30,
        lambda seconds: measure_command("ask", "--wav", *write_silence(seconds), expected="no words"),
    )
    yield Growth(
        "audio: seconds of silence to `replay`",
        30,
        lambda seconds: measure_command("replay", *write_silence(seconds, channel_count=2)),
    )


def generate_cases(directory):
    letta = {"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"}
    yield from generate_config_cases(directory, letta)
    yield from generate_backup_cases(directory)
    yield from generate_facts_cases(directory, letta)
    yield from generate_audio_cases(directory, letta)
