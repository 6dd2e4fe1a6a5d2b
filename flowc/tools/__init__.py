"""Tools, and the one pipeline that every call goes through."""
