"""What the runbook decides, as tables and pure functions. Nothing here does I/O."""
