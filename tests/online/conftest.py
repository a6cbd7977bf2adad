from tests.redis_server import has_redis, store  # noqa: F401
