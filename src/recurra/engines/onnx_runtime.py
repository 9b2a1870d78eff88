"""The engine that runs an export's graphs with ONNX Runtime."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from recurra import limits
from recurra.engine import Arrays, under
from recurra.engines.onnx_vetting import vet
from recurra.errors import ModelError, import_extra, out_of_memory
from recurra.folder import GRAPHS, Contents, reading

# ONNX Runtime would report to its makers, and leave an identifier in the user's home. It reads this as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
runtime = import_extra("onnxruntime", "export", "Running an export")

# A graph's values share one namespace. Those of the batch have no prefix.
WEIGHT, STATE, OUTPUT, NEXT = "weight.", "state.", "output.", "next."
_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(uint8)": np.uint8}
_MOST_THREADS = 8
# Input values, as of ten sentences. For one sentence, waking a second thread took 0.6 ms on two cores of an AMD EPYC.
_SMALL_BATCH = 4096
_FATAL = 4  # a log level; a failure reaches the user as an exception


class OnnxEngine:
    """A graph is opened when it is first used. A state is a dict of arrays whose first axis is the batch."""

    exported = True

    def __init__(self, contents: Contents, path: Path) -> None:
        for name, graph in contents.graphs.items():
            with reading(path, GRAPHS[name]):
                vet(graph)
        self._contents, self._path = contents, path
        asked = os.environ.get("OMP_NUM_THREADS", "")  # which PyTorch obeys too
        self._threads = int(asked) if asked.isdecimal() else min(os.cpu_count() or 1, _MOST_THREADS)
        self._opened: dict[tuple[str, int], _Graph] = {}

    def run(self, inputs: Arrays) -> Arrays:
        return under(OUTPUT, self._call("forward", inputs))

    def start(self, inputs: Arrays) -> Arrays:
        return under(NEXT, self._call("start", inputs))

    def step(self, inputs: Arrays, state: Any) -> tuple[Arrays, Arrays]:
        results = self._call("step", {**inputs, **{STATE + name: part for name, part in state.items()}})
        # What a step leaves as it was, such as the source that attention reads, is not among its results.
        return under(OUTPUT, results), {**state, **under(NEXT, results)}

    def select(self, state: Any, rows: np.ndarray) -> Arrays:
        return {name: part[rows] for name, part in state.items()}

    def dump(self, state: Any) -> Arrays:
        return state

    def restore(self, arrays: Arrays) -> Arrays:
        return arrays

    def weights(self) -> Arrays:
        return self._contents.weights

    def _call(self, name: str, inputs: Arrays) -> Arrays:
        key = name, 1 if sum(array.size for array in inputs.values()) < _SMALL_BATCH else self._threads
        try:
            if key not in self._opened:
                self._opened[key] = _Graph(self._contents, *key)
            return self._opened[key](inputs)
        except Exception as error:  # ONNX Runtime's errors have no other class in common
            if "Failed to allocate memory" in str(error):
                raise out_of_memory() from error
            raise ModelError(
                f"ONNX Runtime {runtime.__version__} cannot run {self._path / GRAPHS[name]} "
                f"({' '.join(str(error).split())[:300]}). Install the export's requirements.txt, or export again."
            ) from error


class _Graph:
    def __init__(self, contents: Contents, name: str, threads: int) -> None:
        described = contents.config["graphs"][name]
        self._needs = {output: frozenset(inputs) for output, inputs in described["outputs"].items()}
        # The arrays whose checksum was verified stand in for the file that the graph refers to.
        self._weights = {
            WEIGHT + name: runtime.OrtValue.ortvalue_from_numpy(contents.weights[name]) for name in described["weights"]
        }
        options = _options(threads)
        options.add_external_initializers(list(self._weights), list(self._weights.values()))
        self._session = runtime.InferenceSession(
            contents.graphs[name], options, ["CPUExecutionProvider"], enable_fallback=0, read_config_from_model=0
        )
        self._blanks = {
            value.name: np.zeros([size if isinstance(size, int) else 1 for size in value.shape], _TYPES[value.type])
            for value in self._session.get_inputs()
        }

    def __call__(self, inputs: Arrays) -> Arrays:
        """Every output whose own inputs are given. A batch has no features for a linear model that nobody reads."""
        wanted = [output for output, needs in self._needs.items() if inputs.keys() >= needs]
        feed = {name: np.asarray(inputs.get(name, blank), blank.dtype) for name, blank in self._blanks.items()}
        return dict(zip(wanted, self._session.run(wanted, feed), strict=True))


def _options(threads: int) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL
    options.intra_op_num_threads = threads
    # Between calls, the cores are needed for features.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # A graph can name any file as a tensor's data. ONNX Runtime looks only under this path, where no file can be.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    # A graph of a few bytes can ask for a tensor of any size.
    _bound_memory()
    options.add_session_config_entry("session.use_env_allocators", "1")
    return options


@cache
def _bound_memory() -> None:
    cpu = runtime.OrtMemoryInfo("Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(cpu, runtime.OrtArenaCfg({"max_mem": limits.GRAPH_MEMORY_BYTES}))
