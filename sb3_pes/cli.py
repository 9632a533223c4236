"""`sb3-pes`: the commands that the zoo lacks."""

import argparse
import ast
import importlib
import json
import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import yaml
from rl_zoo3.utils import StoreDict

from sb3_pes import checks
from sb3_pes.deploy.baseline import Baseline
from sb3_pes.deploy.evaluation import evaluate_deployment
from sb3_pes.deploy.explanation import explain_backend
from sb3_pes.deploy.exporting import PRECISIONS, export
from sb3_pes.errors import LimitError
from sb3_pes.study import paper
from sb3_pes.study.figures import write_figure
from sb3_pes.study.grid import Configuration, Run, configure, read_study
from sb3_pes.study.runner import run_study
from sb3_pes.study.tables import write_tables
from sb3_pes.zoo import ALGORITHMS
from sb3_pes.zoo.runs import open_run


def _run_grid(configurations: Sequence[Configuration], args: argparse.Namespace) -> tuple[list[Run], int]:
    """The finished runs, and the exit status."""
    if args.n_timesteps is not None:
        budget = {"n_timesteps": checks.count("--n-timesteps", args.n_timesteps)}
        configurations = [replace(each, hyperparams=each.hyperparams | budget) for each in configurations]
    first, episodes = checks.count("--first-seed", args.first_seed, 0), checks.count("--eval-episodes", args.eval_episodes, 2)
    runs = [
        Run(each, first + seed, episodes) for each in configurations for seed in range(checks.count("--seeds", args.seeds))
    ]
    failed = run_study(runs, args.log_folder, checks.optional(checks.count, "--jobs", args.jobs), args.ray)
    if failed:
        print(
            f"{len(failed)} of {len(runs)} runs failed and are left out; the same command tries them again.", file=sys.stderr
        )
    return [run for run in runs if run not in failed], int(bool(failed))


def _study(args: argparse.Namespace) -> int:
    if bool(args.file) == bool(args.algo or args.env) or bool(args.algo) != bool(args.env):
        raise ValueError("Give either a study file, or both --algo and --env")
    if args.file:
        configurations = read_study(args.file)
    else:
        configurations = [configure(algo, env, algo, gym_packages=args.gym_packages) for algo in args.algo for env in args.env]
    runs, status = _run_grid(configurations, args)
    if runs:
        print(write_tables(runs, args.log_folder, "results"))
    for env in dict.fromkeys(run.configuration.env for run in runs):
        panel = {env: [run for run in runs if run.configuration.env == env]}
        write_figure(panel, args.log_folder, args.log_folder / f"{env.replace('/', '-')}.png")
    return status


def _reproduce(args: argparse.Namespace) -> int:
    items = [checks.one_of("Each item", item, paper.ITEMS) for item in args.items] or paper.ITEMS
    runs, status = _run_grid(paper.all_configurations(items), args)
    if runs:
        print(paper.write_report(items, runs, args.log_folder))
    return status


def _check(args: argparse.Namespace) -> int:
    for package in args.gym_packages:
        importlib.import_module(package)
    try:
        env = gym.make(args.env, **(args.env_kwargs or {}))
    except TypeError as error:
        raise ValueError(f"{args.env} can't be made: {error}") from error
    print(explain_backend(env))
    return 0


def _baseline(text: str) -> Baseline:
    if Path(text).is_dir() or text.endswith(".zip"):
        return open_run(Path(text))[0]
    try:
        return pkgutil.resolve_name(text)
    except ValueError, AttributeError, ModuleNotFoundError:
        raise ValueError(f"--baseline must be a run folder, a model file in one, or module:function, got {text!r}") from None


def _sweep_value(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def _evaluate(args: argparse.Namespace) -> int:
    model, env = open_run(args.run, args.best)
    if any(len(words) < 2 for words in args.sweep):
        raise ValueError("--sweep takes a name and then its values, as in --sweep mass 0.5 1 2")
    sweep = {name: list(map(_sweep_value, values)) for name, *values in args.sweep}
    baseline = None if args.baseline is None else _baseline(args.baseline)
    report = evaluate_deployment(model, env, args.episodes, args.seed, baseline, args.picture, sweep)
    print(json.dumps(report.to_dict(), indent=1) if args.json else report)
    return 0


def _export(args: argparse.Namespace) -> int:
    export(open_run(args.run, args.best)[0], args.output, args.precision, args.name, args.control_period)
    print(f"Wrote {args.output}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-pes", description="Studies and deployment. Train with python -m rl_zoo3.train.")
    commands = parser.add_subparsers(required=True, metavar="command")

    check = commands.add_parser("check", help="name an env's back end, and all that keeps it off a faster one")
    check.add_argument("env", help="an env id, or module:id for one that a module registers")
    check.add_argument("--gym-packages", nargs="+", default=[], help="modules that register the env")
    check.add_argument("--env-kwargs", nargs="+", action=StoreDict, help="the env's arguments, as name:value")
    check.set_defaults(handler=_check)

    study = commands.add_parser("study", help="run a grid of configurations and seeds; write tables and figures")
    study.add_argument("file", nargs="?", type=Path, help="a study file (YAML); or give --algo and --env")
    study.add_argument("--algo", nargs="+", choices=ALGORITHMS, help="algorithms, each with its default hyperparameters")
    study.add_argument("--env", nargs="+", help="env ids")
    study.add_argument("--gym-packages", nargs="+", default=[], help="modules that register the envs")
    reproduce = commands.add_parser("reproduce", help="run the paper's experiments")
    reproduce.add_argument("items", nargs="*", help=f"any of {', '.join(paper.ITEMS)} (default: all)")
    for command, folder in ((study, "logs/study"), (reproduce, "logs/paper")):
        command.add_argument(
            "-f", "--log-folder", type=Path, default=Path(folder), help="for runs and results (default: %(default)s)"
        )
        command.add_argument("--seeds", default=5, help="how many seeds (default: %(default)s)")
        command.add_argument("--first-seed", default=0, help="seeds count up from this one (default: %(default)s)")
        command.add_argument("-n", "--n-timesteps", help="replaces every configuration's budget")
        command.add_argument("--eval-episodes", default=100, help="for J_D and for J (default: %(default)s)")
        command.add_argument("-j", "--jobs", help="runs at a time (default: one per core)")
        command.add_argument("--ray", nargs="?", const="auto", metavar="ADDRESS", help="run on a Ray cluster instead")

    evaluate = commands.add_parser("evaluate", help="measure a run's controller with the noise off and on")
    exporter = commands.add_parser("export", help="write a run's controller as .onnx, .h or .json")
    for command in (evaluate, exporter):
        command.add_argument("run", type=Path, help="a zoo run folder such as logs/pes/Swimmer-v5_1, or a model file in one")
        command.add_argument("--best", action="store_true", help="use best_model.zip instead of the final model")
    evaluate.add_argument(
        "-n", "--episodes", default=100, help="with the noise off, and as many with it on (default: %(default)s)"
    )
    evaluate.add_argument("--seed", default=0, help="for resets and noise (default: %(default)s)")
    evaluate.add_argument("--baseline", help="a controller to compare with: another run, or module:function")
    evaluate.add_argument("--picture", type=Path, help="a file for a picture of the first episode")
    evaluate.add_argument(
        "--sweep",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="an argument or attribute of the env, and values to try",
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    exporter.add_argument("output", type=Path, help="its suffix picks the format")
    exporter.add_argument("--precision", choices=PRECISIONS, default="float", help="for .onnx and .h (default: %(default)s)")
    exporter.add_argument("--name", help="the prefix of the header's identifiers (default: the file's name)")
    exporter.add_argument("--control-period", help="the seconds between two actions (default: the env's dt)")

    for command, handler in ((study, _study), (reproduce, _reproduce), (evaluate, _evaluate), (exporter, _export)):
        command.set_defaults(handler=handler)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    sys.path.append("")  # as under `python -m rl_zoo3.train`, a user's envs may live in the current folder
    try:
        return args.handler(args)
    except (ValueError, OSError, ImportError, LimitError, yaml.YAMLError, gym.error.Error) as error:
        print(f"sb3-pes: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
