"""The lessons' recordings and exercises. Whatever the runbook's own code can answer, it answers here too."""
