"""The only module that imports OpenVINO."""

import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # importing it would report usage over the network
import openvino as ov

__all__ = ["compile_graph", "core", "ov"]

core = ov.Core()


def compile_graph(graph: ov.Model, threads: int, full_precision: bool = False) -> ov.CompiledModel:
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
        "EXECUTION_MODE_HINT": "ACCURACY" if full_precision else "PERFORMANCE",
    }
    return core.compile_model(graph, "CPU", options)
