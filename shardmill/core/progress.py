"""How a run tells whoever started it how far it is."""

from contextvars import ContextVar


class Listener:
    """Called from any thread. This one ignores all that it hears."""

    def server_starting(self) -> None:
        pass

    def started(self, run_url: str | None) -> None:
        pass

    def advanced(self, stage: str, share: float) -> None:
        pass

    def noted(self, note: str) -> None:
        pass


listener: ContextVar[Listener] = ContextVar("listener", default=Listener())  # noqa: B039
