"""`make bench`: every feature through each interface, beside its peer."""
