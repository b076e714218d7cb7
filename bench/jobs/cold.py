"""Runs that start with their file out of the page cache."""

from pathlib import Path

from bench.jobs.base import Job, Outcome
from bench.page_cache import CAN_EVICT, evict


def _bytes_from_disk() -> int:
    return int(Path("/proc/self/io").read_text().partition("read_bytes:")[2].split()[0])


class ColdFile(Job):
    """Evicts the training file before each run, and checks afterwards that the disk was really read."""

    def prepare(self) -> None:
        if not CAN_EVICT:
            raise NotImplementedError("only Linux can drop one file from the page cache")
        # A virtual machine hands free memory back to its host, and whoever takes it next pays more than for
        # the reading. So each timed run follows one of its own, whose pages it can take over.
        self._evict()
        self.run()
        self._evict()

    def _evict(self) -> None:
        evict(self.files.train)
        self._bytes_before = _bytes_from_disk()

    def checked(self, outcome: Outcome) -> Outcome:
        share = (_bytes_from_disk() - self._bytes_before) / self.files.train.stat().st_size
        if share < 0.9:
            raise RuntimeError(f"only {share:.0%} of the file came from a disk; put --data-dir on one")
        outcome.facts["disk_reads_over_file_size"] = share
        return outcome
