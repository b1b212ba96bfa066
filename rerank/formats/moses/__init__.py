"""The files of Moses and its relatives."""
