from types import SimpleNamespace

from roomside.daemon.admin.metrics import MetricsCollector
from roomside.daemon.health import Health


def test_text_before_a_tool_call_is_counted_with_one_label_for_all_calls():
    collector = MetricsCollector(SimpleNamespace(health=Health(), rooms={}, get_memory_sync=lambda: None))
    for room in ("kitchen", "browser-0a1b2c", "browser-3d4e5f"):
        collector.record_event({"type": "answer_retracted", "room": room, "generation": 1})
    lines = collector.render().decode().splitlines()
    assert 'roomside_text_before_tool_call_total{room="kitchen"} 1.0' in lines
    assert 'roomside_text_before_tool_call_total{room="browser"} 2.0' in lines
