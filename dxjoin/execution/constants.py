"""The file that keeps calibrated cost constants, one set for each shape of cluster."""

import json
import os
from pathlib import Path
from typing import Any

from dxjoin.cost.model import IN_PROCESS, ON_CLUSTER, Work
from dxjoin.errors import InputError, OutputError
from dxjoin.exchange.runners import InProcess, Runner
from dxjoin.options import Options

FORMAT = 1


def path_for(options: Options) -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Path(options.calibration_file or folder / "dxjoin" / "calibration.json").expanduser()


def defaults(runner: Runner) -> Work:
    return IN_PROCESS if isinstance(runner, InProcess) else ON_CLUSTER


def load(runner: Runner, options: Options) -> Work:
    stored = _read(path_for(options)).get(runner.shape, {})
    return defaults(runner)._replace(**{k: v for k, v in stored.items() if k in Work._fields})


def save(runner: Runner, options: Options, constants: Work) -> Path:
    path = path_for(options)
    content = {"format": FORMAT, "constants": _read(path) | {runner.shape: constants._asdict()}}
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}.") from None
    return path


def _read(path: Path) -> dict[str, dict[str, float]]:
    try:
        content: Any = json.loads(path.read_text(encoding="utf-8-sig"))
        if content["format"] > FORMAT:
            raise ValueError("a later release wrote it")
        return {
            shape: {name: float(value) for name, value in constants.items()}
            for shape, constants in content["constants"].items()
        }
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"Cannot read the calibration in {path} ({error}). Delete it, and calibrate again."
        ) from None
