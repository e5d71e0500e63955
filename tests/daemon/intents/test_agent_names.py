import unicodedata

import pytest

from roomside.daemon.intents.agent_names import AgentNameMatcher
from roomside.daemon.intents.phrases import Phrases

DECOMPOSED_ZOE = unicodedata.normalize("NFD", "Zoë")
NAMES = ["Mazda", "Scissari", "Doctor Who", "Duke", DECOMPOSED_ZOE, "home_helper", "Will", "Max"]
MATCHER = AgentNameMatcher({"Frita": ["Freeda"], **{name: [] for name in NAMES}}, Phrases())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Frita, what is the score?", "Frita"),
        ("Hey, Frida. What is the score?", "Frita"),
        ("freeda what is the score", "Frita"),
        ("What is the score, Mazda?", "Mazda"),
        ("Okay Doctor Who tell me a story", "Doctor Who"),
        ("Sissari, hello", "Scissari"),
        ("Ask Duke who is serving", "Duke"),
        ("Zoe, what is on today?", DECOMPOSED_ZOE),
        ("Home helper turn on the lights", "home_helper"),
        ("Will, is it raining?", "Will"),
        ("Max what is the time?", "Max"),
        ("Will it rain?", None),
        ("Will you remind me?", None),
        ("Will I need a coat?", None),
        ("Max volume", None),
        ("Frita said that it would rain.", None),
        ("Did you ask Mazda about the score?", None),
        ("Frita's answer was wrong", None),
        ("Friday, what is on?", None),
        ("Fritters, how are they made?", None),
        ("Rita, hello", None),
    ],
)
def test_name_matches_only_where_it_addresses_the_agent(text, expected):
    mention = MATCHER.match_name(text)
    assert (mention and mention.agent) == expected


def test_name_similar_to_two_agents_matches_neither():
    assert AgentNameMatcher({"Maria": [], "Mario": []}, Phrases()).match_name("Marie, hello") is None
