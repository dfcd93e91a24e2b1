"""Users' functions: as C++ text, or traced into that from Python."""
