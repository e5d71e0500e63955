"""Telephone calls over SIP. Only `settings` and `errors` are imported unless `sip.server` is set."""
