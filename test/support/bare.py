"""A server on which pg_furrow is not installed."""

from devtools.server import Server


class BareServer(Server):
    """A second private copy of an installation, into which pg_furrow is never installed."""

    def __init__(self, server):
        super().__init__(server.pg_config)
        self._stage = self.home / "bare"
        self.private_copy()
