"""The library behind the runbook notebooks. Importing it loads nothing, so the command starts fast."""
