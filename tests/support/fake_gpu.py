"""CUDA, TensorRT's runtime and PyNvVideoCodec, on host memory.

As on a GPU, work runs only when its stream is synchronized, and new memory is not zeroed. Accesses are bounds-checked.
"""

import ctypes
import itertools
import threading
import time
from collections import Counter, defaultdict, deque
from types import SimpleNamespace

import av
import numpy as np
from cuda.bindings import runtime

from vcam.media import gpu_codecs
from vcam_engines import auto
from vcam_engines.cpu.runtime import ov
from vcam_engines.nvidia import cuda_runtime, plan, system

OK = runtime.cudaError_t.cudaSuccess
RTX_3060 = system.GpuInfo("RTX 3060", (8, 6), 13000)
H100 = system.GpuInfo("NVIDIA H100", (9, 0), 13000)


def view_memory(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


class FakeCuda:
    cudaMemcpyKind, cudaStreamCaptureMode = runtime.cudaMemcpyKind, runtime.cudaStreamCaptureMode
    cudaStreamNonBlocking, cudaEventBlockingSync, cudaEventDisableTiming = 1, 1, 2

    def __init__(self):
        self.device_blocks, self.pinned_blocks, self.transfers, self.is_lost = {}, {}, [], False
        self._queues, self._events, self._captures = defaultdict(deque), {}, {}
        self._handles, self._lock = itertools.count(1), threading.RLock()

    def count_transferred_bytes(self):
        return Counter({kind: sum(size for each, size in self.transfers if each == kind) for kind in ("up", "down")})

    def locate(self, address, size):
        for kind, blocks in (("device", self.device_blocks), ("pinned", self.pinned_blocks)):
            for start, block in list(blocks.items()):
                if start <= address < start + len(block):
                    assert address + size <= start + len(block)
                    return kind
        return "pageable"

    def enqueue(self, stream, work):
        self._captures.get(stream, self._queues[stream]).append(work)
        return (OK,)

    def _allocate(self, blocks, size):
        padded = np.full(size + 256, 0xFF, np.uint8)
        block = padded[-padded.ctypes.data % 256 :][:size]
        blocks[block.ctypes.data] = block
        return OK, block.ctypes.data

    def _free(self, blocks, address):
        for stream in list(self._queues):
            self.cudaStreamSynchronize(stream)
        del blocks[address]

    def cudaMalloc(self, size):
        return self._allocate(self.device_blocks, size)

    def cudaMallocHost(self, size):
        return self._allocate(self.pinned_blocks, size)

    def cudaFree(self, address):
        self._free(self.device_blocks, address)

    def cudaFreeHost(self, address):
        self._free(self.pinned_blocks, address)

    def cudaMemcpyAsync(self, destination, source, size, kind, stream):
        return self.cudaMemcpy2DAsync(destination, size, source, size, size, 1, kind, stream)

    def cudaMemcpy2DAsync(self, destination, destination_pitch, source, source_pitch, width, height, kind, stream):
        assert destination_pitch == width
        extent = source_pitch * (height - 1) + width
        origin, target = self.locate(source, extent), self.locate(destination, width * height)
        assert "device" in (origin, target)
        if origin != target:
            self.transfers.append(("up" if target == "device" else "down", width * height))
        rows = np.ndarray((height, width), np.uint8, view_memory(source, extent), 0, (source_pitch, 1))
        rows = rows.copy() if origin == "pageable" else rows
        return self.enqueue(stream, lambda: np.copyto(view_memory(destination, rows.size).reshape(rows.shape), rows))

    def cudaMemsetAsync(self, address, value, size, stream):
        assert self.locate(address, size) == "device"
        return self.enqueue(stream, lambda: ctypes.memset(address, value, size))

    def _run_until(self, stream, marker):
        with self._lock:
            queue = self._queues[stream]
            while queue and (marker is None or marker in queue):
                queue.popleft()()
        return (runtime.cudaError_t.cudaErrorLaunchFailure if self.is_lost else OK,)

    def cudaStreamSynchronize(self, stream):
        return self._run_until(stream, None)

    def cudaEventRecord(self, event, stream):
        self._events[event] = stream, lambda: None
        return self.enqueue(*self._events[event])

    def cudaEventSynchronize(self, event):
        return self._run_until(*self._events[event])

    def cudaStreamBeginCapture(self, stream, mode):
        self._captures[stream] = []
        return (OK,)

    def cudaStreamEndCapture(self, stream):
        return OK, self._captures.pop(stream)

    def cudaGraphInstantiate(self, graph, flags):
        return OK, graph

    def cudaGraphLaunch(self, graph, stream):
        return self.enqueue(stream, lambda: [work() for work in graph])

    def _create(self, flags):
        return OK, next(self._handles)

    def _destroy(self, handle):
        return (OK,)

    cudaStreamCreateWithFlags = cudaEventCreateWithFlags = cuStreamGetCtx = _create
    cudaStreamDestroy = cudaEventDestroy = cudaGraphDestroy = cudaGraphExecDestroy = _destroy


class FakeContext:
    """Runs the real ONNX graph on OpenVINO, at the bound addresses."""

    def __init__(self, gpu, graph):
        core, self._gpu, self._addresses = ov.Core(), gpu, {}
        self._graph = core.compile_model(core.read_model(graph), "CPU", {"EXECUTION_MODE_HINT": "ACCURACY"})

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return address % 256 == 0 and any(name in port.names for port in (*self._graph.inputs, *self._graph.outputs))

    def _view_port(self, port):
        (name,), dtype = port.names & self._addresses.keys(), np.dtype(port.element_type.to_dtype())
        size = int(np.prod(tuple(port.shape))) * dtype.itemsize
        assert self._gpu.cuda.locate(self._addresses[name], size) == "device"
        return view_memory(self._addresses[name], size).view(dtype).reshape(tuple(port.shape))

    def _execute(self):
        self._gpu.execution_count += 1
        time.sleep(self._gpu.delay_seconds)
        for port, values in self._graph([self._view_port(port) for port in self._graph.inputs]).items():
            self._view_port(port)[:] = 255 - values if self._gpu.is_wrong and "alpha" in port.names else values

    def execute_async_v3(self, stream):
        self._gpu.cuda.enqueue(stream, self._execute)
        return True


class FakeNvdec:
    """Decodes with FFmpeg, and overwrites its surfaces in the next call."""

    def __init__(self, gpu, codec):
        self._gpu, self._surfaces = gpu, []
        self._decoder = av.CodecContext.create(codec, "r")

    def Decode(self, data):
        for surface in self._surfaces:
            surface[:] = 0
        packet = av.Packet(view_memory(data.bsl_data, data.bsl).tobytes()) if data.bsl else None
        if packet:
            packet.pts = data.pts
        frames = self._decoder.decode(packet)
        if packet is None:
            self._decoder.flush_buffers()
        self._surfaces, self._allocations = [], []
        return [surface for frame in frames if (surface := self._make_surface(frame))]

    def _make_surface(self, frame):
        self._gpu.decoded_count += 1
        pixels = self._gpu.corrupt_frame(self._gpu.decoded_count, frame.reformat(format="nv12").to_ndarray())
        if pixels is None:
            return None
        memory = cuda_runtime.Memory(pixels.size)
        self._surfaces.append(view_memory(memory.address, pixels.size))
        self._allocations.append(memory)
        self._surfaces[-1][:] = pixels.ravel()
        return SimpleNamespace(
            getPTS=lambda: frame.pts,
            framesize=lambda: pixels.size,
            GetPtrToPlane=lambda plane: memory.address + plane * frame.width * frame.height,
        )


class FakeNvenc:
    """Encodes with x264, with a few frames of latency."""

    def __init__(self, gpu, width, height, options):
        if not gpu.has_encoder:
            raise RuntimeError("NV_ENC_ERR_UNSUPPORTED_DEVICE")
        self._gpu, self._encoder = gpu, av.CodecContext.create("libx264", "w")
        self._encoder.width, self._encoder.height, self._encoder.pix_fmt = width, height, "yuv420p"
        self._encoder.framerate, self._encoder.gop_size = options["fps"], options["gop"]
        self._encoder.options = {"qp": str(options["constqp"]), "bf": str(options["bf"]), "preset": "veryfast"}

    def Encode(self, surface):
        self._gpu.encoded_count += 1
        interfaces = [plane.__cuda_array_interface__ for plane in surface.cuda()]
        planes = [(each["data"][0], each["shape"][0] * each["strides"][0]) for each in interfaces]
        assert all(self._gpu.cuda.locate(*plane) == "device" for plane in planes)
        pixels = np.concatenate([view_memory(*plane) for plane in planes]).reshape(-1, self._encoder.width)
        return [{"data": bytes(each)} for each in self._encoder.encode(av.VideoFrame.from_ndarray(pixels, "yuv420p"))]

    def EndEncode(self):
        return [{"data": bytes(packet)} for packet in self._encoder.encode(None)]


class FakeGpu:
    def __init__(self, monkeypatch, info=RTX_3060):
        self.cuda, self.info, self.load_error = FakeCuda(), info, None
        self.is_wrong, self.has_encoder, self.delay_seconds, self.cpu_penalty_milliseconds = False, True, 0, 10**5
        self.execution_count = self.build_count = self.decoded_count = self.encoded_count = 0
        self.corrupt_frame = lambda count, pixels: pixels
        self.codecs = SimpleNamespace(
            cudaVideoCodec=SimpleNamespace(H264="h264", HEVC="hevc", VP9="vp9", AV1="libdav1d"),
            PacketData=lambda: SimpleNamespace(bsl_data=0, bsl=0, pts=0),
            CreateDecoder=lambda index, codec, context, stream, use_device_memory: FakeNvdec(self, codec),
            CreateEncoder=lambda width, height, layout, is_on_host, **options: FakeNvenc(self, width, height, options),
        )
        measure, library = auto._measure_milliseconds, plan.TensorRt()
        for owner, name, value in (
            (cuda_runtime, "cuda", self.cuda),
            (cuda_runtime, "driver", self.cuda),
            (system, "query_gpu", lambda: self.info),
            (gpu_codecs, "load_library", lambda: self.codecs),
            (plan.TensorRt, "_build_plan", lambda _, graph: self._build_plan(graph)),
            (library.module, "Runtime", lambda logger: SimpleNamespace(deserialize_cuda_engine=self._load_plan)),
            # The fake computes on the CPU, so it would never be the faster of the two.
            (auto, "_measure_milliseconds", lambda engine, samples: measure(engine, samples) + self._penalize(engine)),
        ):
            monkeypatch.setattr(owner, name, value)
        self._library = library

    def _penalize(self, engine):
        return 0 if engine.is_on_gpu else self.cpu_penalty_milliseconds

    def _build_plan(self, graph):
        self.build_count += 1
        return b"plan" + graph.SerializeToString()

    def _load_plan(self, serialized):
        if self.load_error or not serialized.startswith(b"plan"):
            self._library.logger.log(self._library.module.ILogger.Severity.ERROR, self.load_error or "bad magic")
            return None
        kernels = SimpleNamespace(serialize=lambda: b"%d" % self.execution_count, deserialize=lambda blob: True)
        config = SimpleNamespace(create_runtime_cache=lambda: kernels, set_runtime_cache=lambda cache: True)
        return SimpleNamespace(
            create_runtime_config=lambda: config,
            create_execution_context=lambda config: FakeContext(self, serialized.removeprefix(b"plan")),
        )
