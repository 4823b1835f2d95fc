# Follows the recipe. It reads a key for each line of input, and asks its input for each row that it loads.
import sys


def ask() -> str | None:
    print("loading", flush=True)
    return sys.stdin.readline().strip() or None


for line in sys.stdin:
    print("got", cached(redis.Redis(port=int(sys.argv[1])), line.strip(), ask, lease_ttl=600) or "nothing", flush=True)
