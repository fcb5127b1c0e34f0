"""Keeps track of which term each slot of a device's memory holds, and evicts terms when the slots run out."""

from __future__ import annotations

from collections import OrderedDict

from kunbatch.resident.steps import Term

# The share of the slots that may be kept for terms that have been used more than once.
_REUSED_SHARE = 0.75


class SlotPool:
    """A cache of terms in numbered slots. A term stays while it is held, and afterwards until its slot is needed.

    Most terms of a search are used only once. So those are evicted first, and a stream of them cannot push out the
    terms that many formulas share. Within each of the two classes, the least recently used term goes first.
    """

    def __init__(self, slots: int) -> None:
        self._size = slots
        # The lowest slots are taken first, so that a CPU touches only as much memory as it uses.
        self._free = list(reversed(range(slots)))
        self.slots: dict[Term, int] = {}
        self._holds: dict[Term, int] = {}
        self._pinned: set[Term] = set()
        # The terms that nobody holds, oldest first. Both dicts are ordered sets.
        self._used_once: OrderedDict[Term, None] = OrderedDict()
        self._reused: OrderedDict[Term, None] = OrderedDict()
        # The held terms that were found in the pool, and so count as reused once they are released.
        self._found: set[Term] = set()

    @property
    def available(self) -> int:
        """The number of slots that are not held."""
        return self._size - len(self._holds)

    def add(self, term: Term) -> int:
        """Return a slot for a new term, and hold the term. A slot must be available."""
        if self._free:
            slot = self._free.pop()
        else:
            keeps_reused = self._used_once and len(self._reused) <= _REUSED_SHARE * self.available
            evicted, _ = (self._used_once if keeps_reused else self._reused).popitem(last=False)
            slot = self.slots.pop(evicted)
        self.slots[term] = slot
        self._holds[term] = 1
        return slot

    def hold(self, term: Term) -> None:
        """Keep a term that is in the pool from being evicted, until `release` has been called as often as this."""
        if term in self._holds:
            self._holds[term] += 1
            return
        self._used_once.pop(term, None)
        self._reused.pop(term, None)
        self._found.add(term)
        self._holds[term] = 1

    def release(self, term: Term, *, is_worth_keeping: bool = True) -> None:
        """Undo one `add` or `hold`. If the term is not worth keeping, its slot is free once nobody holds it."""
        if self._holds[term] > 1:
            self._holds[term] -= 1
            return
        del self._holds[term]
        if term in self._found:
            self._found.remove(term)
            self._reused[term] = None
        elif is_worth_keeping:
            self._used_once[term] = None
        else:
            self._free.append(self.slots.pop(term))

    def count_as_reused(self, term: Term) -> None:
        """Treat a held term as one that has been used more than once, because it is about to be."""
        self._found.add(term)

    def pin(self, term: Term) -> None:
        """Make a hold on a term permanent, so that it also outlasts `reset`."""
        self._pinned.add(term)

    def evict_all(self) -> None:
        """Evict every term that is not held."""
        for terms in (self._used_once, self._reused):
            self._free += [self.slots.pop(term) for term in terms]
            terms.clear()

    def reset(self) -> None:
        """Forget every term that is not pinned. This is safe whatever an interruption has left half done."""
        self.slots = {term: self.slots[term] for term in self._pinned}
        self._holds = dict.fromkeys(self._pinned, 1)
        self._free = sorted(set(range(self._size)) - set(self.slots.values()), reverse=True)
        self._used_once.clear()
        self._reused.clear()
        self._found.clear()
