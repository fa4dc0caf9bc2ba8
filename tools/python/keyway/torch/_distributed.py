"""The backend "keyway" of torch.distributed: a vendor's collectives where it has them, else Gloo through the host.

A call only starts the transfer. Its results reach the tensors when it is waited for.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ._graph import Graph, Node, Ref

Tensors = list[torch.Tensor]

_REDUCTIONS = ("sum", "avg", "product", "min", "max")
_finisher = ThreadPoolExecutor(1, "keyway-collectives")


@functools.lru_cache(256)
def _call(op: str, *args: object) -> Graph:
    return Graph(1, [Node(op, [Ref(0), *args])], [Ref(1)])


def _reduction(options: Any) -> str | None:
    wanted = options.reduceOp if options else dist.ReduceOp.SUM
    return next((name for name in _REDUCTIONS if wanted == getattr(dist.ReduceOp, name.upper())), None)


def _staged(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu() if tensor.is_sparse else tensor.detach().cpu().contiguous()


def _room_for(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype)


class _Work(dist.Work):  # type: ignore[misc]
    """`values` gives what the outputs become, once Gloo's work, if there is any, has ended. It may wait itself."""

    def __init__(self, outputs: Tensors, values: Callable[[], Sequence[torch.Tensor]], gloo: Any = None) -> None:
        super().__init__()
        self.outputs, self._values, self._pending = outputs, values, gloo
        self._is_done = False
        self._lock = threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        with self._lock, torch.inference_mode():
            if self._is_done:
                return True
            if self._pending:
                self._pending.wait(timeout or timedelta(0))
            for output, value in zip(self.outputs, self._values(), strict=False):
                output.data.copy_(value if value.is_sparse else value.view(output.shape))  # Autograd sees no write.
            self._is_done, self._values = True, list
        return True

    def is_completed(self) -> bool:
        if self._pending is None or self._pending.is_completed():
            self.wait()
        return self._is_done

    def _source_rank(self) -> int:
        return int(self._pending._source_rank())

    def result(self) -> Tensors:
        self.wait()
        return self.outputs

    def get_future(self) -> Any:
        started: Any = torch.futures.Future()
        finished = started.then(lambda _: self._finish_for_any_stream())
        _finisher.submit(started.set_result, None)
        return torch._C._distributed_c10d._create_work_from_future(finished).get_future()

    def _finish_for_any_stream(self) -> Tensors:
        for device in {output.device for output in self.result() if not output.is_cpu}:
            torch.accelerator.current_stream(device).synchronize()
        return self.outputs


def _all_of(works: list[_Work]) -> _Work:
    def wait_for_each() -> Tensors:
        for work in works:
            work.wait()
        return []

    return _Work([output for work in works for output in work.outputs], wait_for_each)


class Group(dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, options: Any, _: object) -> None:
        super().__init__(options.group_rank, options.group_size)
        self._gloo = dist.ProcessGroupGloo(options.store, options.group_rank, options.group_size, options.timeout)
        self._name = options.group_id
        self._is_world = not options.global_ranks_in_group  # The one group that a vendor's collectives know.

    def getBackendName(self) -> str:
        return "keyway"

    def getGroupName(self) -> str:
        return str(self._name)

    def setGroupName(self, name: str) -> None:
        self._name = name

    def _get_backend(self, device: torch.device) -> Any:
        """PyTorch asks it whether it can coalesce sends."""
        return self._gloo

    def _by_vendor(self, op: str, outputs: Tensors, source: torch.Tensor, *args: object) -> _Work | None:
        if source.is_cpu or source.layout != torch.strided or not self._is_world or None in args:
            return None
        if not torch.ops._keyway.vendor_serves(op, source.device.index):
            return None
        (in_flight,) = _call(op, *args, None)(source.detach())
        return _Work(outputs, lambda: _call("_c10d_functional::wait_tensor")(in_flight))

    def _reduce_on_host(self, output: torch.Tensor, source: torch.Tensor, opts: Any, own_block: bool = False) -> _Work:
        total, options = _staged(source).clone(), dist.AllreduceOptions()
        reduction = opts.reduceOp if opts else dist.ReduceOp.SUM
        is_mean = reduction == dist.ReduceOp.AVG
        if reduction == dist.ReduceOp.PREMUL_SUM:
            total *= torch.as_tensor(reduction.__getstate__()[1]).cpu()
        elif not is_mean:
            options.reduceOp = reduction

        def values() -> Tensors:
            part = total.view(self.size(), output.numel())[self.rank()] if own_block else total
            return [part / self.size() if is_mean else part]

        return _Work([output], values, self._gloo.allreduce([total], options))

    def allreduce(self, tensors: Tensors, opts: Any = None) -> _Work:
        (tensor,) = tensors
        by_vendor = self._by_vendor("_c10d_functional::all_reduce", tensors, tensor, _reduction(opts))
        return by_vendor or self._reduce_on_host(tensor, tensor, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> _Work:
        return _all_of([self.allreduce([tensor], opts) for tensor in tensors])

    def reduce(self, tensors: Tensors, opts: Any) -> _Work:
        return self.allreduce(tensors if opts.rootRank == self.rank() else [tensors[0].detach().clone()], opts)

    def broadcast(self, tensors: Tensors, opts: Any) -> _Work:
        if work := self._by_vendor("_c10d_functional::broadcast", tensors, tensors[0], opts.rootRank):
            return work
        staged = list(map(_staged, tensors))
        return _Work(tensors, lambda: staged, self._gloo.broadcast(staged, opts))

    def _all_gather(self, outputs: Tensors, source: torch.Tensor) -> _Work:
        """`outputs` is one tensor for all the ranks, or one for each."""
        flat, op = source.detach().flatten(), "_c10d_functional::all_gather_into_tensor"
        if len(outputs) == 1 and (work := self._by_vendor(op, outputs, flat, self.size())):
            return work
        if work := self._by_vendor(op, [flat.new_empty(self.size(), len(flat))], flat, self.size()):
            return _Work(outputs, lambda: work.result()[0].unbind())
        joined = torch.empty(self.size(), len(flat), dtype=flat.dtype)
        pending = self._gloo.allgather([list(joined)], [_staged(flat)])
        return _Work(outputs, lambda: [joined] if len(outputs) == 1 else list(joined), pending)

    def all_gather_single(self, output: torch.Tensor, source: torch.Tensor, opts: Any = None) -> _Work:
        return self._all_gather([output], source)

    def all_gather_single_coalesced(self, outputs: Tensors, sources: Tensors, opts: Any = None) -> _Work:
        return _all_of([self.all_gather_single(*pair) for pair in zip(outputs, sources, strict=True)])

    def allgather(self, outputs: list[Tensors], sources: Tensors, opts: Any = None) -> _Work:
        (parts,), (source,) = outputs, sources
        if all(part.shape == source.shape for part in parts):
            return self._all_gather(parts, source)
        return self.alltoall(parts, [source] * self.size())

    def reduce_scatter_single(self, output: torch.Tensor, source: torch.Tensor, opts: Any = None) -> _Work:
        op = "_c10d_functional::reduce_scatter_tensor"
        by_vendor = self._by_vendor(op, [output], source.flatten(), _reduction(opts), self.size())
        return by_vendor or self._reduce_on_host(output, source, opts, own_block=True)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, sources: Tensors, opts: Any = None) -> _Work:
        return _all_of([self.reduce_scatter_single(*pair, opts) for pair in zip(outputs, sources, strict=True)])

    def reduce_scatter(self, outputs: Tensors, sources: list[Tensors], opts: Any = None) -> _Work:
        (output,), (parts,) = outputs, sources
        return self.reduce_scatter_single(output, torch.stack(parts), opts)

    def all_to_all_single(
        self, output: torch.Tensor, source: torch.Tensor, received: list[int], sent: list[int], opts: Any = None
    ) -> _Work:
        rows = [
            tuple(given or [len(t) // self.size()] * self.size()) for given, t in ((received, output), (sent, source))
        ]
        if work := self._by_vendor("_c10d_functional::all_to_all_single", [output], source, *rows):
            return work
        room = _room_for(output)
        return _Work([output], lambda: [room], self._gloo.alltoall_base(room, _staged(source), received, sent))

    def alltoall(self, outputs: Tensors, sources: Tensors, opts: Any = None) -> _Work:
        received, sent = ([part.numel() for part in parts] for parts in (outputs, sources))
        joined = torch.cat([source.detach().flatten() for source in sources])
        work = self.all_to_all_single(joined.new_empty(sum(received)), joined, received, sent)
        return _Work(outputs, lambda: work.result()[0].split(received))

    def gather(self, outputs: list[Tensors], sources: Tensors, opts: Any) -> _Work:
        rooms = [list(map(_room_for, parts)) for parts in outputs]
        pending = self._gloo.gather(rooms, list(map(_staged, sources)), opts)
        return _Work(outputs[0] if outputs else [], lambda: rooms[0] if rooms else [], pending)

    def scatter(self, outputs: Tensors, sources: list[Tensors], opts: Any) -> _Work:
        rooms = list(map(_room_for, outputs))
        pending = self._gloo.scatter(rooms, [list(map(_staged, parts)) for parts in sources], opts)
        return _Work(outputs, lambda: rooms, pending)

    def send(self, tensors: Tensors, rank: int, tag: int) -> _Work:
        by_vendor = self._by_vendor("group::send", [], tensors[0], rank, tag)
        return by_vendor or _Work([], list, self._gloo.send(list(map(_staged, tensors)), rank, tag))

    def recv(self, tensors: Tensors, rank: int, tag: int) -> _Work:
        if work := self._by_vendor("group::recv", tensors, tensors[0], rank, tag):
            return work
        rooms = list(map(_room_for, tensors))
        return _Work(tensors, lambda: rooms, self._gloo.recv(rooms, rank, tag))

    def recv_anysource(self, tensors: Tensors, tag: int) -> _Work:
        rooms = list(map(_room_for, tensors))
        return _Work(tensors, lambda: rooms, self._gloo.recv_anysource(rooms, tag))

    def barrier(self, opts: Any = None) -> Any:
        return self._gloo.barrier(dist.BarrierOptions())

    # Their names in earlier releases of PyTorch.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single


def register(device_name: str) -> None:
    dist.Backend.register_backend("keyway", Group, extended_api=True, devices=[device_name, "cpu"])
