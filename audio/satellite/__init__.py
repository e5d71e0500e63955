"""`roomside-satellite`: a remote microphone and loudspeaker for a Roomside host.

It runs on Debian's Python 3.11 with Debian's PyAudio and websockets, and may import no other library.
"""
