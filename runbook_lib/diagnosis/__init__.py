"""Reads an install's files and databases, and says what is wrong. It starts nothing and writes nothing."""
