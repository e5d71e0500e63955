"""Enrolled speakers: their settings, storage and management."""
