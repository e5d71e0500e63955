"""Where and when clauses end."""

import pytest

from roomside.audio.text.clause_tokenizer import MAX_WORD_CHARACTERS, ClauseTokenizer


def list_clauses(text, **options):
    tokenizer = ClauseTokenizer(**options)
    tokenizer.push_text(text)
    tokenizer.end_text()
    return list(tokenizer.pop_all_clauses())


def test_first_clause_is_short_and_later_clauses_are_sentences():
    assert list_clauses("Of course, I can do that, gladly. It is late, so be quick.") == [
        "Of course,",
        "I can do that, gladly.",
        "It is late, so be quick.",
    ]


def test_clause_is_available_once_its_last_word_is_complete():
    tokenizer = ClauseTokenizer()
    tokenizer.push_text("It costs $4.")
    assert tokenizer.pop_clause() is None
    tokenizer.push_text("50. ")
    assert tokenizer.pop_clause() == "It costs 4 dollars and 50 cents."


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("The capital of France is Paris and it is large", "en", "The capital of France,"),
        ("It is sunny today with a high of twenty degrees", "en", "It is sunny today,"),
        ("Please remember to take the umbrella", "en", "Please remember to take,"),
        ("Your first meeting is with the design team", "en", "Your first meeting,"),
        ("You can boil the eggs (with salt or with vinegar) for ten minutes", "en", None),
        (
            "Quick brown foxes often chase seven lazy dogs around",
            "en",
            "Quick brown foxes often chase seven lazy,",
        ),
        ("Morgen wird es in der ganzen Stadt ziemlich warm", "de", "Morgen wird es in der ganzen Stadt,"),
    ],
)
def test_early_clause_ends_at_the_first_phrase_boundary(text, language, expected):
    tokenizer, clause = ClauseTokenizer(language), None
    for word in text.split():
        tokenizer.push_text(f"{word} ")
        if clause := tokenizer.pop_clause() or tokenizer.pop_early_clause():
            break
    assert clause == expected


def test_long_text_without_punctuation_gives_bounded_clauses_and_loses_no_word():
    words = [f"word{'abc'[index % 3]}" for index in range(5_000)]
    clauses = list_clauses(" ".join(words))
    assert max(map(len, clauses)) < 300
    assert [word.strip(",.") for clause in clauses for word in clause.split()] == words


def test_overlong_word_is_truncated():
    assert list_clauses("x" * 100_000 + " end") == ["x" * MAX_WORD_CHARACTERS + ",", "end."]


def test_verbatim_text_is_split_but_not_rewritten():
    value = "x" * 300
    text = f"Run 5m, 1234-5678 at 16:00 with <think> **Dr.** II?\n- {value} \x9b\ud800 [1]"
    assert " ".join(list_clauses(text, is_verbatim=True)) == (
        f"Run 5m, 1234-5678 at 16:00 with <think> **Dr.** II? - {value}, [1]."
    )


@pytest.mark.parametrize("unit", ["* ", "[a](", "<a ", "| ", "🎉 "])
def test_one_call_processes_a_bounded_part_of_long_markup(unit):
    tokenizer = ClauseTokenizer()
    tokenizer.push_text(unit * (200_000 // len(unit)))
    tokenizer.end_text()
    tokenizer.pop_clause()
    assert tokenizer.pending_character_count > 195_000
