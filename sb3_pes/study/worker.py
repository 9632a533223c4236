"""One run of a study, from the zoo's command line to an archive of its folder."""

import contextlib
import io
import json
import os
import sys
import tarfile
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import torch as th
import yaml
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.deploy.evaluation import evaluate_deployment
from sb3_pes.study.fingerprint import fingerprint
from sb3_pes.study.grid import Run
from sb3_pes.zoo import register
from sb3_pes.zoo.config import read_saved
from sb3_pes.zoo.runs import open_run

RESULT_FILE, CURVE_FILE = "result.json", "curve.csv"
_EVALUATION_ENVS = 10


class CurveCallback(BaseCallback):
    """Writes each iteration's mean return and σ to `path` when training ends."""

    model: EpisodicPolicyGradient
    needs_every_step = False

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._rows: list[tuple[int, int, float, float]] = []

    def _on_rollout_start(self) -> None:
        self._sigma = float(np.mean(self.model.sigma))

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self._rows.append((self.model.iteration, self.model.num_timesteps, self.locals["batch"].returns.mean(), self._sigma))

    def _on_training_end(self) -> None:
        pd.DataFrame(self._rows, columns=["iteration", "timesteps", "J", "sigma"]).to_csv(
            self._path, index=False, float_format="%.8g"
        )


def _train_and_evaluate(run: Run, scratch: Path) -> Path:
    from rl_zoo3.train import train

    register()
    configuration, curve = run.configuration, scratch / CURVE_FILE
    callbacks = configuration.hyperparams.get("callback") or []
    recorder = {f"{__name__}.{CurveCallback.__name__}": {"path": str(curve)}}
    hyperparams = configuration.hyperparams | {
        "callback": [*(callbacks if isinstance(callbacks, list) else [callbacks]), recorder]
    }
    (conf_file := scratch / "hyperparams.yml").write_text(yaml.safe_dump({configuration.env: hyperparams}))
    sys.argv = ["train", "--algo", configuration.algo, "--env", configuration.env, "--seed", str(run.seed)]
    sys.argv += ["--conf-file", str(conf_file), "--log-folder", str(scratch)]
    sys.argv += ["--gym-packages", *configuration.gym_packages] if configuration.gym_packages else []
    digest, start, cpu_start = fingerprint(configuration), time.perf_counter(), time.process_time()
    train()
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}

    [folder] = (scratch / configuration.algo).iterdir()
    # The recorder writes to this scratch folder, so it has no place in a configuration that -i may read.
    [saved] = folder.glob("*/config.yml")
    saved.write_text(yaml.dump(read_saved(saved) | {"callback": hyperparams["callback"][:-1]}))
    model, env = open_run(folder, n_envs=_EVALUATION_ENVS)
    report = evaluate_deployment(model, env, run.eval_episodes, run.seed)
    env.close()
    curve.rename(folder / CURVE_FILE)
    result = {"run": run.signature(), "timesteps": model.num_timesteps, **times, **report.to_dict()}
    result["fingerprint"] = digest
    (folder / RESULT_FILE).write_text(json.dumps(result, indent=1))
    return folder


def execute(run: Run, threads: int) -> tuple[bytes | None, str]:
    """The finished run folder as a tar archive, or None if the run failed; and what the run printed."""
    th.set_num_threads(threads)
    output, archive = io.StringIO(), io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            folder = _train_and_evaluate(run, Path(scratch))
        except Exception, SystemExit:
            return None, output.getvalue() + traceback.format_exc()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(folder, arcname=os.curdir)
    return archive.getvalue(), output.getvalue()
