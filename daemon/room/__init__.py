"""A room: the session that owns its conversation, and the parts that the session drives."""
