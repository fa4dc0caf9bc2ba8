"""The backend "keyway" of torch.distributed: a vendor's collectives where it has them, else Gloo through the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ._graph import Graph, Node, Ref

_REDUCTIONS = ("sum", "avg", "product", "min", "max")


@functools.cache
def _collective(op: str, *args: object) -> Graph:
    start = Node(op, [Ref(0), *args, None])
    return Graph(1, [start, Node("_c10d_functional::wait_tensor", [Ref(1)])], [Ref(2)])


def _finished(result: object) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)


def _reduction(options: Any) -> str | None:
    wanted = options.reduceOp if options else dist.ReduceOp.SUM
    return next((name for name in _REDUCTIONS if wanted == getattr(dist.ReduceOp, name.upper())), None)


class Group(dist.ProcessGroup):  # type: ignore[misc]
    """Every call has ended by the time that it returns."""

    def __init__(self, options: Any, _: object) -> None:
        super().__init__(options.group_rank, options.group_size)
        self._gloo = dist.ProcessGroupGloo(options.store, options.group_rank, options.group_size, options.timeout)
        self._name = options.group_id
        self._is_world = not options.global_ranks_in_group  # The one group that a vendor's collectives know.

    def getBackendName(self) -> str:
        return "keyway"

    def getGroupName(self) -> str:
        return str(self._name)

    def _by_vendor(self, name: str, output: torch.Tensor, source: torch.Tensor, *args: object) -> bool:
        op = f"_c10d_functional::{name}"
        if source.is_cpu or not self._is_world or None in args:
            return False
        if not torch.ops._keyway.vendor_serves(op, source.device.index):
            return False
        with torch.no_grad():
            output.copy_(_collective(op, *args)(source.detach())[0].view(output.shape))
        return True

    def _by_gloo(self, call: Callable[..., Any], outputs: list[torch.Tensor], inputs: list[torch.Tensor]) -> Any:
        """`call` gets host copies of the outputs, and of the inputs."""
        with torch.no_grad():
            hosted = [tensor.detach().cpu().contiguous() for tensor in outputs]
            call(hosted, [tensor.detach().cpu().contiguous() for tensor in inputs]).wait()
            for output, result in zip(outputs, hosted, strict=True):
                output.copy_(result)
        return _finished(outputs)

    def allreduce(self, tensors: list[torch.Tensor], opts: Any = None) -> Any:
        if len(tensors) == 1 and self._by_vendor("all_reduce", tensors[0], tensors[0], _reduction(opts)):
            return _finished(tensors)
        return self._by_gloo(lambda out, _: self._gloo.allreduce(out, opts or dist.AllreduceOptions()), tensors, [])

    def broadcast(self, tensors: list[torch.Tensor], opts: Any) -> Any:
        if len(tensors) == 1 and self._by_vendor("broadcast", tensors[0], tensors[0], opts.rootRank):
            return _finished(tensors)
        return self._by_gloo(lambda out, _: self._gloo.broadcast(out, opts), tensors, [])

    def reduce(self, tensors: list[torch.Tensor], opts: Any) -> Any:
        return self._by_gloo(lambda out, _: self._gloo.reduce(out, opts), tensors, [])

    def all_gather_single(self, output: torch.Tensor, source: torch.Tensor, opts: Any = None) -> Any:
        if self._by_vendor("all_gather_into_tensor", output, source.flatten(), self.size()):
            return _finished([output])
        return self._by_gloo(
            lambda out, given: self._gloo.allgather([list(out[0].view(self.size(), source.numel()))], given),
            [output],
            [source.flatten()],
        )

    def allgather(self, outputs: list[list[torch.Tensor]], sources: list[torch.Tensor], opts: Any = None) -> Any:
        (source,), (parts,) = sources, outputs
        joined = source.new_empty(self.size(), *source.shape)
        self.all_gather_single(joined, source)
        for part, row in zip(parts, joined, strict=True):
            part.detach().copy_(row)
        return _finished(parts)

    def reduce_scatter_single(self, output: torch.Tensor, source: torch.Tensor, opts: Any = None) -> Any:
        if not self._by_vendor("reduce_scatter_tensor", output, source.flatten(), _reduction(opts), self.size()):
            reduced = source.detach().clone(memory_format=torch.contiguous_format)
            reduction = dist.AllreduceOptions()
            reduction.reduceOp = opts.reduceOp if opts else dist.ReduceOp.SUM
            self.allreduce([reduced], reduction)
            output.detach().copy_(reduced.view(self.size(), *output.shape)[self.rank()])
        return _finished([output])

    def reduce_scatter(self, outputs: list[torch.Tensor], sources: list[list[torch.Tensor]], opts: Any = None) -> Any:
        (output,), (parts,) = outputs, sources
        return self.reduce_scatter_single(output, torch.stack(parts), opts)

    # Their names in earlier releases.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single

    def barrier(self, opts: Any = None) -> Any:
        return self._gloo.barrier(dist.BarrierOptions())


def register(device_name: str) -> None:
    dist.Backend.register_backend("keyway", Group, extended_api=True, devices=[device_name, "cpu"])
