"""Run `lo-track --check` and the backend contract on a real TensorRT 8.5, with its own API and with that of 8.2.

Start it with the interpreter from build-environment.sh: ENVIRONMENT/bin/python run_checks.py LOG_DIRECTORY
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Sequence

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = SCRIPT_DIRECTORY.parents[1]
PROXY_PATH = REPOSITORY_ROOT / "tests/real_gpu/tensorrt_proxy.py"
API_VERSIONS = ("8.5", "8.2")
MODELS = ("lightocean-edge", "bobby", "lightocean")  # in order of priority
CHECK_TIME_RESERVE = 30  # seconds of the timeout that engine builds may not use
MIN_TIMING_SECONDS = 15  # a timing run starts only if this much of the timeout remains
POLL_INTERVAL = 0.2  # seconds
PASSED, TIMED_OUT, SKIPPED = "passed", "TIMED OUT", "SKIPPED"


class Configuration(NamedTuple):
    model: str
    api_version: str

    def __str__(self) -> str:
        return f"{self.model}-api{self.api_version}"


class StepResult(NamedTuple):
    status: str
    duration: float = 0.0  # seconds
    precision: str = ""  # of the engine, for build steps


def find_engines(cache_directory: Path) -> List[Path]:
    return sorted(cache_directory.glob("lo-track/engines/*.engine"))


def get_check_arguments(model: str) -> List[str]:
    return ["-m", "lotrack", "--check", "--backend", "tensorrt", "--model", model]


class CheckRunner:
    """Runs each step in its own process, so that a crash or a timeout does not affect the other steps."""

    def __init__(self, checkout: Path, log_directory: Path, temporary_directory: Path, timeout: float) -> None:
        self.results: Dict[str, StepResult] = {}
        self._checkout, self._log_directory, self._temporary_directory = checkout, log_directory, temporary_directory
        self._deadline = time.monotonic() + timeout

    def get_model_directory(self, model: str) -> Path:
        return self._checkout / "runtime/lotrack/models" / model

    def read_manifest(self, model: str) -> Dict[str, Any]:
        return json.loads((self.get_model_directory(model) / "manifest.json").read_text())

    def build_engine(self, configuration: Configuration, graph_name: str) -> None:
        """Build one engine and copy it to the cache of `configuration`.

        lo-track builds a model's engines sequentially, in manifest order. To build them concurrently, this loads a copy
        of the model that lists `graph_name` first, and stops the process once that engine is validated and cached.
        """
        step_name = f"{configuration}-build-{graph_name}"
        cache_directory = self._temporary_directory / step_name
        model_directory = cache_directory / configuration.model
        shutil.copytree(self.get_model_directory(configuration.model), model_directory)
        manifest = self.read_manifest(configuration.model)
        manifest["graphs"] = {graph_name: manifest["graphs"][graph_name], **manifest["graphs"]}
        (model_directory / "manifest.json").write_text(json.dumps(manifest))
        result = self._run_process(
            step_name,
            configuration,
            get_check_arguments(str(model_directory)),
            cache_directory,
            self._deadline - CHECK_TIME_RESERVE,
            is_complete=lambda: bool(find_engines(cache_directory)),
        )
        engine_paths = find_engines(cache_directory)
        for path in engine_paths:
            destination = self._temporary_directory / str(configuration) / path.relative_to(cache_directory)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, destination)
        precisions = [path.stem.split("+")[-1] for path in engine_paths if path.name.startswith(f"{graph_name}+")]
        self._record_result(step_name, result._replace(precision="".join(precisions)))

    def check_configuration(self, configuration: Configuration, builds: Sequence["Future[None]"]) -> None:
        """Wait for `builds`, then run both checks. They build any engine that is still missing."""
        for build in builds:
            if build.exception():
                print(f"{configuration}: an engine build raised {build.exception()!r}", flush=True)
        contract_arguments = [str(SCRIPT_DIRECTORY / "check_contract.py"), configuration.model]
        self._run_step(configuration, "check", get_check_arguments(configuration.model))
        self._run_step(configuration, "contract", contract_arguments)

    def measure_timings(self, configuration: Configuration) -> None:
        """Repeat a successful `--check` while no other step uses the GPU."""
        has_time = self._deadline - time.monotonic() > MIN_TIMING_SECONDS
        if has_time and self.results[f"{configuration}-check"].status == PASSED:
            self._run_step(configuration, "timings", get_check_arguments(configuration.model))

    def format_summary(self) -> str:
        """Return the output of all steps but successful FP16 builds, followed by one line per step."""
        lines = []
        for step_name, result in sorted(self.results.items()):
            if result.status != SKIPPED and result.precision != "FP16":
                output = (self._log_directory / f"{step_name}.log").read_text(errors="replace")
                lines += [f"== {step_name}", output]
        lines += [format_result(*item) for item in sorted(self.results.items())]
        return "\n".join(lines) + "\n"

    def _run_step(self, configuration: Configuration, suffix: str, arguments: List[str]) -> None:
        step_name, cache_directory = f"{configuration}-{suffix}", self._temporary_directory / str(configuration)
        result = self._run_process(step_name, configuration, arguments, cache_directory, self._deadline)
        self._record_result(step_name, result)

    def _record_result(self, step_name: str, result: StepResult) -> None:
        self.results[step_name] = result
        print(format_result(step_name, result) + "\n", end="", flush=True)

    def _run_process(
        self,
        step_name: str,
        configuration: Configuration,
        arguments: List[str],
        cache_directory: Path,
        deadline: float,
        is_complete: Callable[[], bool] = lambda: False,
    ) -> StepResult:
        """Run Python with `arguments` until it exits, `is_complete` is true, or the monotonic `deadline` passes."""
        start_time = time.monotonic()
        if start_time >= deadline:
            return StepResult(SKIPPED)
        environment = {
            **os.environ,
            "CUDA_MODULE_LOADING": "LAZY",
            # libnvinfer_builder_resource requests an executable stack, which glibc 2.41 refuses by default.
            "GLIBC_TUNABLES": "glibc.rtld.execstack=2",
            "OMP_NUM_THREADS": "1",
            "PYTHONFAULTHANDLER": "1",
            "PYTHONNOUSERSITE": "1",
            "PYTHONPATH": os.pathsep.join(str(self._checkout / root) for root in ("runtime", "engines")),
            "PYTHONPYCACHEPREFIX": str(self._temporary_directory / "bytecode"),
            "PYTHONUNBUFFERED": "1",
            "XDG_CACHE_HOME": str(cache_directory),
        }
        tensorrt_log = self._log_directory / f"{step_name}.tensorrt.log"
        command = [sys.executable, str(PROXY_PATH), configuration.api_version, str(tensorrt_log), *arguments]
        with (self._log_directory / f"{step_name}.log").open("w") as log_file:
            process = subprocess.Popen(
                command, stdout=log_file, stderr=subprocess.STDOUT, cwd=self._temporary_directory, env=environment
            )
        while process.poll() is None and not is_complete() and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
        exit_code = process.poll()
        process.kill()
        process.wait()
        if exit_code == 0 or is_complete():
            status = PASSED
        else:
            status = TIMED_OUT if exit_code is None else f"FAILED ({exit_code})"
        return StepResult(status, time.monotonic() - start_time)


def format_result(step_name: str, result: StepResult) -> str:
    return f"{result.status:<12} {result.duration:5.0f} s  {step_name}  {result.precision}".rstrip()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log_directory", type=Path, help="receives summary.txt and two log files per step")
    parser.add_argument("--checkout", type=Path, default=REPOSITORY_ROOT, help="the checkout to test (default: this)")
    parser.add_argument("--models", nargs="+", default=MODELS, help="shipped models, in order of priority")
    parser.add_argument("--jobs", type=int, default=10, help="concurrent engine builds (default: %(default)s)")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for all steps (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error(f"--jobs is {arguments.jobs}, expected at least 1")
    for model in arguments.models:
        if not (arguments.checkout / "runtime/lotrack/models" / model / "manifest.json").is_file():
            parser.error(f"--checkout {arguments.checkout} has no model {model!r}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    log_directory = arguments.log_directory.resolve()
    log_directory.mkdir(parents=True, exist_ok=True)
    configurations = [Configuration(model, version) for model in arguments.models for version in API_VERSIONS]
    with tempfile.TemporaryDirectory() as temporary_directory:
        runner = CheckRunner(arguments.checkout.resolve(), log_directory, Path(temporary_directory), arguments.timeout)
        with ThreadPoolExecutor(arguments.jobs) as build_pool, ThreadPoolExecutor(len(configurations)) as check_pool:
            checks = []
            for configuration in configurations:
                graph_names = runner.read_manifest(configuration.model)["graphs"]
                builds = [build_pool.submit(runner.build_engine, configuration, name) for name in graph_names]
                checks.append(check_pool.submit(runner.check_configuration, configuration, builds))
        for configuration, check in zip(configurations, checks):
            check.result()
            runner.measure_timings(configuration)
    (log_directory / "summary.txt").write_text(runner.format_summary())
    passed_count = sum(result.status == PASSED for result in runner.results.values())
    print(f"{passed_count} of {len(runner.results)} steps passed; see {log_directory / 'summary.txt'}")
    return 0 if passed_count == len(runner.results) else 1


if __name__ == "__main__":
    sys.exit(main())
