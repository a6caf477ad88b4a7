"""Snapshots outside an incident: rehearsing a restore, and deciding which ones may go."""
