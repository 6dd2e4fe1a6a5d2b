"""Runs the generated module, and keeps each run as the list of its records."""

from flowc.engine import Progress, Runner


class PlainRunner(Runner):
    target = "plain"

    def __init__(self, module, **options):
        super().__init__(module.FLOW, **options)
        self.module, self.in_memory = module, {}

    async def _begin(self, run):
        await self._continue(run, {}, [run.first_record()])

    async def _continue(self, run, replies, refitting):
        if not self.store.durable:
            run.session.sinks.append(self.in_memory.setdefault(run.id, []).append)
        for record in refitting:
            run.session.record(record)
        await self.module.drive(run, replies)

    async def _load(self, run_id):
        records = self.in_memory.get(run_id) or await self.store.io(self.store.records, run_id)
        return Progress.of(records) if records else None

    async def _discard(self, run_id):
        self.in_memory.pop(run_id, None)

    def _log(self, run_id, record):
        self.store.append(run_id, record)  # whole, as this engine has no database of its own
