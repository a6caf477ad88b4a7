"""Practice on a throwaway, real OpenClaw. Only the model is scripted."""
