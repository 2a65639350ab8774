"""The command line, which `gpushare verify` and the kit's `verify` share."""

import argparse
import contextlib
import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from gpushare import __version__
from gpushare.hook.files import library_path
from gpushare.hook.run import LIMITS_VARIABLE
from gpushare.model import names
from gpushare.model.errors import GpushareError, InvalidValueError
from gpushare.model.wording import counted
from gpushare.verify import record
from gpushare.verify.bench import Bench
from gpushare.verify.card import identify
from gpushare.verify.checks import all_checks, run_check
from gpushare.verify.errors import ProbeError
from gpushare.verify.kinds import KINDS
from gpushare.verify.time_checks import TIME_CHECKS
from gpushare.verify.verdicts import CheckResult

_LONGEST_MESSAGE = 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu", metavar="ID", help="an index of nvidia-smi's, or a UUID (default: CUDA's first)"
    )
    parser.add_argument(
        "--python",
        metavar="PATH",
        default=sys.executable,
        help="the Python that has PyTorch, JAX or CuPy (default: this one)",
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=30,
        help="how long one call to the driver may take (default: %(default)s)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "-o", "--output", choices=["json"], help="print JSON, with facts about the driver"
    )
    mode.add_argument(
        "--compare",
        nargs=2,
        metavar="FILE",
        type=Path,
        help="show where the facts in two such files differ; needs no GPU",
    )


def main(args: argparse.Namespace) -> int:
    if args.compare:
        return _compare(*args.compare)
    if not 0 < args.timeout <= 3600:
        raise InvalidValueError("--timeout must be more than 0, and at most 3600")
    if not (python := shutil.which(args.python)):
        raise InvalidValueError(f"--python: {args.python!r} is no program")
    if os.path.lexists(names.HOOK_DIR) or LIMITS_VARIABLE in os.environ:
        raise GpushareError("a GPU memory limit already applies here: run verify outside it")
    library_path()
    gpu = identify(args.gpu, args.timeout)
    with contextlib.closing(Bench(gpu, args.timeout, python)) as bench:
        _require_context(bench)
        # Beside JSON the verdicts still show as they come, in case the run is cut short.
        verdicts = _run_checks(bench, sys.stderr if args.output else sys.stdout)
        if args.output:
            document = {
                "version": record.VERSION,
                "gpushare": __version__,
                "gpu": asdict(gpu),
                "passed": _passed(verdicts),
                "checks": [
                    {"check": name, "result": verdict.result, "message": verdict.message}
                    for name, verdict in verdicts.items()
                ],
                "facts": record.gather_facts(bench, verdicts),
            }
            print(json.dumps(document, indent=2))
    return 0 if _passed(verdicts) else 1


def _require_context(bench: Bench) -> None:
    with bench.probe():
        try:
            bench.start_metered()
        except ProbeError as error:
            raise GpushareError(f"cannot check {bench.gpu.uuid}: {_line(str(error))}") from None


def _run_checks(bench: Bench, screen: TextIO) -> dict[str, CheckResult]:
    print(f"{bench.gpu.model}, driver {bench.gpu.driver}, {bench.gpu.uuid}\n", file=screen)
    checks, verdicts = [*all_checks(), *TIME_CHECKS], {}
    width = max(len(check.name) for check in checks)
    for check in checks:
        verdict = verdicts[check.name] = run_check(bench, check)
        line = f"{verdict.result:7}  {check.name:{width}}  {_line(verdict.message)}"
        print(line, file=screen, flush=True)
    results = Counter(verdict.result for verdict in verdicts.values())
    print(
        f"\n{results['ok']} ok, {counted(results['fault'], 'fault')}, "
        f"{counted(results['warning'], 'warning')}, {results['skipped']} skipped",
        file=screen,
    )
    if not results["fault"] and not _passed(verdicts):
        print("No limit could be tried, so nothing is verified.", file=screen)
    return verdicts


def _passed(verdicts: Mapping[str, CheckResult]) -> bool:
    tried = any(verdicts[name].result != "skipped" for name in KINDS)
    return tried and all(verdict.result != "fault" for verdict in verdicts.values())


def _line(text: str) -> str:
    line = " ".join(text.split())[:_LONGEST_MESSAGE]
    return "".join(letter if letter.isprintable() else "?" for letter in line)


def _compare(first: Path, second: Path) -> int:
    facts = record.read_facts(first), record.read_facts(second)
    differing = record.differences(*facts)
    rows = [("FACT", str(first), str(second)), *differing]
    width = max(len(_line(name)) for name, _, _ in rows)
    for name, one, other in rows:
        print(f"{_line(name):{width}}  {_line(one):14}  {_line(other)}")
    print(f"\n{len(differing)} of {counted(len(facts[0] | facts[1]), 'fact')} differ")
    return 0
