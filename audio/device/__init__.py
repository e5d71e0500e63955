"""The duplex PortAudio stream and ALSA device discovery.

The satellite imports this package, so it must run on Python 3.11 with only PyAudio.
"""
