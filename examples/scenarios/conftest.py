import os

# With one of these set, the examples take a real model in place of the one that was recorded.
for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
    os.environ.pop(name, None)
