"""The only code that knows OpenClaw: its paths, commands, outputs, schemas and versions."""
