"""Inductor's plan for the fake H100, as a backend that meters its kernels in place of running them.

Inductor's passes on whole graphs need a card, and are left out. They can only fuse more.
"""

import ast
import importlib.util
import re
from collections import Counter
from functools import partial

import torch
import torch.utils._triton
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.device_interface import CudaInterface
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config, scheduler
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V

from tests.simulated_gpu.fake import PROPERTIES, tensors_in

_KERNEL = re.compile(r"async_compile\.triton\('(\w+)', '''(.*?)'''", re.DOTALL)
_compile = torch.compile


class Planner:
    """Its `compile` takes the place of torch's. Set `meter` before compiled code runs."""

    def __init__(self):
        self.meter = None
        self.graphs = 0
        self._backend = lambda graph, inputs: self._plan(graph, inputs)
        self.kernels = []  # names and sources
        torch.utils._triton.has_triton = scheduler.has_triton = lambda: True
        torch.utils._triton.triton_hash_with_backend = lambda: "fake"
        for interface in (CudaInterface, CudaInterface.Worker):
            interface.get_device_properties = staticmethod(lambda *_: PROPERTIES)
        CudaInterface.get_compute_capability = staticmethod(lambda *_: 90)
        CudaInterface.current_device = staticmethod(lambda: 0)

    def compile(self, function, options, **settings):
        """There is one backend, as there is one Inductor. Otherwise no graph would be shared."""
        self._options = options
        return _compile(function, backend=self._backend, **settings)

    def _plan(self, graph, inputs):
        self.graphs += 1
        planned = aot_autograd(
            fw_compiler=self._planned,
            decompositions=select_decomp_table(),
            partition_fn=partial(min_cut_rematerialization_partition, compiler="inductor"),
        )
        with config.patch(self._options):
            return planned(graph, inputs)

    def _planned(self, graph, inputs):
        values = [node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder")]
        mode = torch._guards.detect_fake_mode(values)
        lowering = GraphLowering(graph, example_inputs=inputs, shape_env=mode.shape_env)
        with (
            V.set_fake_mode(mode),
            V.set_graph_handler(lowering),
            V.set_debug_handler(DebugContext()),
            V.set_extern_kernel_nodes([]),
        ):
            lowering.run(*inputs)
            code = lowering.codegen()[0].value
            nodes = lowering.scheduler.nodes
            moved = sum(n.get_read_write_buffers_sizes() for n in nodes if not n.is_extern())
            peak = _peak(lowering)
        self.kernels += _KERNEL.findall(code)
        costs = Counter(
            launches=len(re.findall(r"triton_\w+\.run\(|\.sum\(dim=0\)", code)), bytes=moved
        )

        def run(*arguments):
            meter = self.meter
            meter.is_in_graph = True
            results = graph.forward(*arguments)
            meter.is_in_graph = False
            meter.totals += costs
            meter.peak = max(meter.peak, meter.held + peak)
            given = {tensor.untyped_storage()._cdata for tensor in tensors_in(arguments)}
            meter.hold(t for t in tensors_in(results) if t.untyped_storage()._cdata not in given)
            return results

        return make_boxed_func(run)


def _peak(lowering):
    """Of the buffers that a graph makes. Its inputs count as held until it ends."""
    from torch._inductor.memory import compute_size_for_scheduler_buffer

    plan = lowering.scheduler
    sizes = compute_size_for_scheduler_buffer(plan.name_to_buf)
    held = set()
    peak = 0
    for node in plan.nodes:
        held |= set(node.get_buffer_names()) - lowering.removed_buffers
        peak = max(peak, sum(sizes[name][1] for name in held))
        held -= set(node.last_usage)
    return peak


def build_kernel(name, source, architecture, file):
    """Compile one with Triton for a card such as 90, and return its machine code."""
    import triton
    from triton.backends.compiler import GPUTarget

    signature = ast.literal_eval(re.search(r"'signature': (\{.*?\})", source)[1])
    imports = "".join(re.findall(r"^(?:import|from) .*\n", source, re.MULTILINE))
    file.write_text(imports + source[source.index("@triton.jit") :])
    specification = importlib.util.spec_from_file_location(file.stem, file)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    constants = [key for key, kind in signature.items() if kind == "constexpr"]
    blocks = dict.fromkeys(constants, 1) | dict.fromkeys({"R0_BLOCK"} & {*constants}, 128)
    program = triton.compiler.ASTSource(getattr(module, name), signature, blocks)
    return triton.compile(program, target=GPUTarget("cuda", architecture, 32)).asm["cubin"]
