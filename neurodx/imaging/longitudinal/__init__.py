"""The visits of one participant, measured together."""
