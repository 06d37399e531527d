"""The registers that a thread can only read. include/ptx/registers.h has what they call."""

from __future__ import annotations

_TRIPLES = {
    "%tid": "threadIdx",
    "%ntid": "blockDim",
    "%ctaid": "blockIdx",
    "%nctaid": "gridDim",
    # Each block is a cluster of its own, as in a launch that asks for none.
    "%clusterid": "blockIdx",
    "%nclusterid": "gridDim",
    "%cluster_ctaid": "dim3(0, 0, 0)",
    "%cluster_nctaid": "dim3(1, 1, 1)",
}

SPECIAL_REGISTERS = {
    **{f"{name}.{axis}": f"{code}.{axis}" for name, code in _TRIPLES.items() for axis in "xyz"},
    **dict.fromkeys([f"{name}.w" for name in _TRIPLES], "0"),
    "%cluster_ctarank": "0",
    "%cluster_nctarank": "1",
    "%is_explicit_cluster": "false",
    "%laneid": "cpu::warp_lane()",
    "%lanemask_eq": "1u << cpu::warp_lane()",
    "%lanemask_lt": "(1u << cpu::warp_lane()) - 1",
    "%lanemask_le": "(2u << cpu::warp_lane()) - 1",
    "%lanemask_ge": "~0u << cpu::warp_lane()",
    "%lanemask_gt": "~1u << cpu::warp_lane()",
    "%warpid": "cpu::thread_rank() / warpSize",
    "%nwarpid": "ASYNCRT_CPU_MAX_THREADS / warpSize",
    "%smid": "multiprocessor()",
    "%nsmid": "ASYNCRT_CPU_MULTIPROCESSORS",
    "%gridid": "platform::step()",
    # One tick a nanosecond.
    **dict.fromkeys(["%clock", "%clock64", "%globaltimer", "%globaltimer_lo"], "platform::now()"),
    **dict.fromkeys(["%clock_hi", "%globaltimer_hi"], "platform::now() >> 32"),
    **dict.fromkeys([f"%pm{at}{width}" for at in range(8) for width in ("", "_64")], "0"),
    **dict.fromkeys([f"%envreg{at}" for at in range(32)], "0"),
    # Cooperative groups find the grid's barrier here.
    "%envreg1": "u64(cpu::running_block->grid_barrier) >> 32",
    "%envreg2": "u64(cpu::running_block->grid_barrier)",
    "%current_graph_exec": "0",
    "%dynamic_smem_size": "dynamic_shared_size()",
    "%total_smem_size": "dynamic_shared - reserved_shared + dynamic_shared_size()",
    "%aggr_smem_size": "dynamic_shared + dynamic_shared_size()",
    "%reserved_smem_offset_begin": "0",
    "%reserved_smem_offset_0": "0",
    "%reserved_smem_offset_1": "reserved_shared / 2",
    "%reserved_smem_offset_end": "reserved_shared",
    "%reserved_smem_offset_cap": "reserved_shared",
}
