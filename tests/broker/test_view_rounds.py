"""Nothing vouches for a view that has a gap, and no view is judged by a copy that is behind."""

from types import SimpleNamespace

from felix_broker.core.state import State
from felix_broker.store import streams
from felix_broker.store.view_layout import VIEWS
from felix_broker.store.views import StoredView, Views


class Stored:
    """A view in which every record is an entry."""

    def __init__(self, *, append_only):
        self.view = SimpleNamespace(append_only=append_only, after=None, everything=lambda state: ())
        self.view.changes = lambda records, state: [(str(offset), offset) for offset in records]
        self.marked, self.while_mending = [], lambda: None

    async def write(self, entries, offset):
        self.marked.append(offset)

    async def mend(self, wanted, offset, *, thorough):
        self.while_mending()
        self.marked.append(offset)


async def test_a_round_that_began_with_a_gap_vouches_for_nothing_though_mending_is_ordered_meanwhile():
    views, state = Views(None, SimpleNamespace(tenant="t", run_id="r"), None), State(offset=7)
    board, results = views.stored = [Stored(append_only=False), Stored(append_only=True)]
    views.stale = True
    views.feed([7], state)
    views.recheck(state)
    board.while_mending = lambda: views.reconcile(state)

    async with views.held() as offset:
        assert (offset, results.marked) == (None, [])
    async with views.held() as offset:
        assert (offset, results.marked) == (7, [7])


async def test_a_view_is_read_again_until_it_has_the_leader_s_last_entry(monkeypatch):
    copies = [[1], [], [1, 2]]

    async def scan(link, stream, subject):
        for sequence in copies.pop(0):
            yield streams.Stored(sequence, subject.replace(">", f"k{sequence}"), b"value")

    async def get_last_msg(stream, subject):
        return SimpleNamespace(seq=2)

    monkeypatch.setattr(streams, "scan", scan)
    link = SimpleNamespace(jetstream=SimpleNamespace(get_last_msg=get_last_msg))

    assert list(await StoredView(link, streams.RunAddress("t", "r"), VIEWS[0], None, None).read()) == ["k1", "k2"]
