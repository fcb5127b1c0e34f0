"""A pool of workers without Ray, for the tests that need many runs. Everything is pickled as it would be for Ray."""

import pickle
from contextlib import contextmanager

from kunbatch.cluster.worker import pack


def sent(value):
    return pickle.loads(pack(value))


class InProcess:
    threads = 2

    def __init__(self, workers, folder):
        self.workers, self.folder, self._tasks = workers, folder, []

    def worker_count(self, *, on_gpu):
        return self.workers

    def share(self, value):
        return sent(value)

    def start(self, task, shared, callback, *, on_gpu):
        self._tasks.append((sent(task), shared, callback))

    def finish(self, meanwhile=lambda: None):
        """Run the tasks in reverse, so that nothing can rely on their order."""
        while self._tasks:
            task, shared, callback = self._tasks.pop()
            for result in task(shared):
                callback(sent(result))
            meanwhile()

    def map(self, work, shared, items):
        shared = sent(shared) if items else None
        return [sent(sent(work)(shared, sent(item))) for item in items]


@contextmanager
def join_cluster(asked, options, tables, staging):
    """Replace Ray's `join_cluster`. The cluster's address is read as the number of workers."""
    yield InProcess(int(asked.address), staging)
