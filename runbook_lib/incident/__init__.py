"""An incident: its private record, the receipts derived from it, and its approval."""
