"""Runs what a study still lacks, on local processes or on a Ray cluster."""

import contextlib
import difflib
import io
import json
import queue
import shutil
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from joblib import cpu_count
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

from sb3_pes.rollout.cluster import connect
from sb3_pes.rollout.processes import BrokenProcessPool, Worker
from sb3_pes.study.fingerprint import fingerprint
from sb3_pes.study.grid import Run
from sb3_pes.study.worker import RESULT_FILE, execute

type Outcome = tuple[Run, tuple[bytes | None, str]]


def _on_processes(runs: Sequence[Run], jobs: int) -> Iterator[Outcome]:
    jobs = min(jobs, len(runs))
    threads = max(1, cpu_count() // jobs)
    workers = [Worker(threads) for _ in range(jobs)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def attempt(run: Run) -> Outcome:
        worker = idle.get()
        try:
            return run, worker.submit(execute, run, threads).result()
        except BrokenProcessPool as error:
            return run, (None, f"{error}\nThe run's process died.")
        finally:
            idle.put(worker)

    waiters = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([waiters.submit(attempt, run) for run in runs]):
            yield future.result()
    finally:
        waiters.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.kill()


def _on_ray(runs: Sequence[Run], ray: Any) -> Iterator[Outcome]:
    task = ray.remote(num_cpus=1, max_retries=2)(execute)
    pending = {task.remote(run, 1): run for run in runs}
    while pending:
        [done], _ = ray.wait(list(pending))
        run = pending.pop(done)
        try:
            yield run, ray.get(done)
        except ray.exceptions.RayError as error:
            yield run, (None, str(error))


def _is_finished(run: Run, root: Path, fingerprints: dict[tuple[str, str], str]) -> bool:
    if not (folder := run.folder(root)).exists():
        return False
    result = json.loads((folder / RESULT_FILE).read_text()) if (folder / RESULT_FILE).exists() else {}
    stored, key = result.get("run", ""), run.configuration.key
    if differences := [
        line[2:].strip() for line in difflib.ndiff(stored.splitlines(), run.signature().splitlines()) if line[0] in "+-"
    ]:
        raise ValueError(
            f"{folder} holds a run with other settings ({differences[0]}): remove it, or use another --log-folder"
        )
    fingerprints[key] = now = fingerprints.get(key) or fingerprint(run.configuration)
    if result.get("fingerprint", now) != now:
        raise ValueError(f"{folder} was run before the env's code or model changed: remove it, or use another --log-folder")
    return True


def _store(archive: bytes, output: str, folder: Path) -> None:
    """A run's folder appears whole or not at all."""
    partial = folder.with_name(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(partial, filter="data")
    (partial / "output.txt").write_text(output, encoding="utf-8")
    partial.rename(folder)


def run_study(runs: Sequence[Run], root: Path, jobs: int | None, ray_address: str | None) -> list[Run]:
    """Do the runs that `root` doesn't hold yet, and return those that failed."""
    for folder, count in Counter(run.folder(root) for run in runs).items():
        if count > 1:
            raise ValueError(f"{count} runs would share {folder}: give configurations distinct names, and seeds only once")
    fingerprints: dict[tuple[str, str], str] = {}
    todo = [run for run in runs if not _is_finished(run, root, fingerprints)]
    failed, console = [], Console(stderr=True, markup=False)
    console.print(f"{len(runs)} runs, {len(runs) - len(todo)} already finished")
    if not todo:
        return []

    def size(run: Run) -> float:
        return run.configuration.hyperparams["n_timesteps"]

    todo.sort(key=size, reverse=True)
    outcomes = _on_ray(todo, connect(ray_address)) if ray_address else _on_processes(todo, jobs or cpu_count())
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "remaining", TimeRemainingColumn()
    with contextlib.closing(outcomes), Progress(*columns, console=console, speed_estimate_period=3600) as progress:  # type: ignore[type-var]
        bar = progress.add_task("", total=sum(map(size, todo)))
        for count, (run, (archive, output)) in enumerate(outcomes, start=1):
            folder = run.folder(root)
            log = root / "failed" / f"{run.configuration.slug}_{folder.name}.txt"
            if archive is None:
                log.parent.mkdir(parents=True, exist_ok=True)
                log.write_text(output, encoding="utf-8")
                failed.append(run)
                console.print(
                    f"[{count}/{len(todo)}] FAILED {run}: {output.strip().splitlines()[-1]} (see {log})", soft_wrap=True
                )
            else:
                _store(archive, output, folder)
                log.unlink(missing_ok=True)
                console.print(f"[{count}/{len(todo)}] {run}", soft_wrap=True)
            progress.advance(bar, size(run))
    return failed
