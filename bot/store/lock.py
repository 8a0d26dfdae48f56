"""One daemon to a state folder. The system releases the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bot.errors import UserError

_NAME = "daemon.lock"


@contextmanager
def exclusive(state_dir: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            (state_dir / "models").mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(state_dir / _NAME, timeout=1))  # `status` holds it for an instant
        except Timeout:
            raise UserError(f"another habibot is running on {state_dir}; stop it, or set another state_dir") from None
        except OSError as error:
            raise UserError(
                f"state_dir {state_dir}: {error.strerror}; choose a folder that this user may write"
            ) from None
        yield


def is_running(state_dir: Path) -> bool | None:
    """None if this user may not find out."""
    if not (state_dir / _NAME).exists():
        return False
    try:
        with FileLock(state_dir / _NAME, blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return None
