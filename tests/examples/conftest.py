from support.temporal import temporal, temporal_server

__all__ = ["temporal", "temporal_server"]
