import pytest

from roomside.bridge.letta.step_history import Step, StepHistory


class FakeMessageStore:
    def __init__(self):
        self.messages = []
        self.listed_count = 0

    def add_step(self, text="", *, has_call=False, has_input=True):
        step_id = f"step-{len(self.messages)}"
        for message_type, is_present in (("user", has_input), ("assistant", text), ("tool_call", has_call)):
            if is_present:
                message = {"message_type": f"{message_type}_message", "step_id": step_id, "content": text}
                self.messages.append(message | {"id": str(len(self.messages))})

    def add_answers(self, step_count):
        for _ in range(step_count):
            self.add_step("An answer of any length is irrelevant.")

    async def list_messages(self, conversation_id, query):
        page = self.messages[: int(query.get("before", len(self.messages)))][::-1][: query["limit"]]
        self.listed_count += len(page)
        return page


@pytest.fixture
def store():
    return FakeMessageStore()


@pytest.fixture
def history(store):
    return StepHistory(store.list_messages)


async def refresh_threshold(history):
    await history.refresh_conversation("default")
    return history.get_release_threshold()


async def test_threshold_needs_twenty_steps_and_counts_a_streamed_step_once(store, history):
    store.add_answers(19)
    for _ in range(19):
        history.record_step("default", Step(0))
    assert await refresh_threshold(history) is None
    history.record_step("default", Step(0))
    assert history.get_release_threshold() == 0


async def test_threshold_covers_exactly_the_last_200_steps(store, history):
    store.add_answers(300)
    store.add_step("<think>Not counted.</think>12345", has_call=True)
    store.add_answers(199)
    assert await refresh_threshold(history) == 10
    store.add_answers(1)
    store.listed_count = 0
    assert await refresh_threshold(history) == 0
    assert store.listed_count <= 12


async def test_text_counts_when_a_later_step_of_its_turn_calls_a_tool(store, history):
    store.add_answers(20)
    store.add_step("12345")
    store.add_step(has_call=True, has_input=False)
    assert await refresh_threshold(history) == 10


async def test_streamed_step_that_was_never_stored_still_raises_threshold(store, history):
    store.add_answers(20)
    history.record_step("default", Step(40))
    assert await refresh_threshold(history) == 80


async def test_unopened_reasoning_is_learned_from_history(store, history):
    assert not history.expects_unopened_reasoning
    store.add_step("Hm.</think>Four.")
    await history.refresh_conversation("default")
    assert history.expects_unopened_reasoning
