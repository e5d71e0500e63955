"""The pure state machine that decides a conversation: events and the time go in, actions come out."""
