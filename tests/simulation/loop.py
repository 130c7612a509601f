"""An event loop with virtual time, on which each simulated process can be stalled or killed alone."""

import asyncio
import contextvars
import heapq
import itertools

_EPOCH_S = 1_800_000_000
_STEPS = 1_000_000

_PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    """All that is started from `spawn` belongs to it: tasks, their children and their timers."""

    def __init__(self, name):
        self.name = name
        self.links = []
        self.clock_error_s = 0
        self.dead = self.stalled = False
        self.backlog = []
        self.context = contextvars.Context()
        self.context.run(_PROCESS.set, self)

    def spawn(self, work):
        return asyncio.get_running_loop().create_task(work, context=self.context.copy())

    def resume(self):
        if not self.dead:
            backlog, self.backlog, self.stalled = self.backlog, [], False
            asyncio.get_running_loop()._ready.extend(backlog)

    def kill(self):
        self.dead = self.stalled = True
        for link in self.links:
            link.connected = False


def current_process():
    return _PROCESS.get()


class VirtualTime:
    """Stands in for the `time` module."""

    @staticmethod
    def monotonic():
        return asyncio.get_running_loop().time()

    perf_counter = monotonic

    @staticmethod
    def time():
        process = current_process()
        return _EPOCH_S + asyncio.get_running_loop().time() + (process.clock_error_s if process else 0)


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.outside = contextvars.Context()
        """The context of what belongs to no process, such as the network."""
        self._now_s = 0.0
        self._timers, self._order = [], itertools.count()
        self._steps = 0
        self._held_up = {}

    def time(self):
        return self._now_s

    def call_at(self, when, callback, *arguments, context=None):
        timer = asyncio.Handle(callback, arguments, self, context)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self._now_s + delay, callback, *arguments, context=context)

    def later(self, delay_s, callback, *arguments):
        self.call_at(self._now_s + delay_s, callback, *arguments, context=self.outside)

    def finish(self):
        """Ends every task, those of killed processes too, so that none is left for the garbage collector."""
        for process in self._held_up:
            process.stalled = False
            self._ready.extend(process.backlog)
        self._steps, self._held_up = 0, None
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.wait(tasks, timeout=10))
        self.close()

    def _write_to_self(self):
        pass

    def _run_once(self):
        ready, timers = self._ready, self._timers
        while not ready:
            when, _, timer = heapq.heappop(timers)
            if not timer._cancelled:
                self._now_s = max(self._now_s, when)
                ready.append(timer)
        for _ in range(len(ready)):
            handle = ready.popleft()
            process = handle._context.get(_PROCESS)
            if process is not None and process.stalled and self._held_up is not None:
                process.backlog.append(handle)
                self._held_up[process] = None
            elif not handle._cancelled:
                handle._run()
        self._steps += 1
        if self._steps > _STEPS:
            raise RuntimeError("The simulation spins without getting anywhere.")
