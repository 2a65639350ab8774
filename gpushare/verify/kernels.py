"""Two small kernels, which the driver compiles for whatever card it has."""

from gpushare.verify.api import Constant
from gpushare.verify.child import Child

LOCAL_BYTES_PER_THREAD = 2048

PTX = f"""\
.version 7.0
.target sm_52
.address_size 64

.global .align 4 .u32 sink;

// Works for a time. A step of over 20 us was another context's turn, and does not count.
.visible .entry spin(.param .u64 nanoseconds)
{{
    .reg .pred %again, %ours;
    .reg .u64 %length, %done, %last, %now, %step;
    ld.param.u64 %length, [nanoseconds];
    mov.u64 %done, 0;
    mov.u64 %last, %globaltimer;
SPIN:
    mov.u64 %now, %globaltimer;
    sub.u64 %step, %now, %last;
    mov.u64 %last, %now;
    setp.lt.u64 %ours, %step, 20000;
    @%ours add.u64 %done, %done, %step;
    setp.lt.u64 %again, %done, %length;
    @%again bra SPIN;
    ret;
}}

// Indexes its frame at run time, so that the frame must stay in local memory.
.visible .entry deep(.param .u64 offset)
{{
    .local .align 4 .b8 frame[{LOCAL_BYTES_PER_THREAD}];
    .reg .pred %again;
    .reg .u32 %value;
    .reg .u64 %last, %index, %base, %address;
    ld.param.u64 %last, [offset];
    mov.u64 %base, frame;
    mov.u64 %index, 0;
WRITE:
    add.u64 %address, %base, %index;
    mov.u32 %value, %clock;
    st.local.u32 [%address], %value;
    add.u64 %index, %index, 4;
    setp.le.u64 %again, %index, %last;
    @%again bra WRITE;
    and.b64 %index, %last, 12;
    add.u64 %address, %base, %index;
    ld.local.u32 %value, [%address];
    st.global.u32 [sink], %value;
    ret;
}}
"""


class Kernels:
    def __init__(self, cuda: Child) -> None:
        self._cuda = cuda
        self._module = cuda.cuModuleLoadData(PTX.encode())
        self.spin_function = cuda.cuModuleGetFunction(self._module, b"spin")

    def spin(self, stream: int, seconds: float = 0) -> None:
        self._launch(self.spin_function, stream, int(seconds * 1e9))

    def executable_graph(self, stream: int, nodes: int) -> int:
        self._cuda.cuStreamBeginCapture_v2(stream, Constant.CU_STREAM_CAPTURE_MODE_GLOBAL)
        for _ in range(nodes):
            self.spin(stream)
        return int(self._cuda.cuGraphInstantiateWithFlags(self._cuda.cuStreamEndCapture(stream), 0))

    def use_local_memory(self) -> None:
        self._launch(self._cuda.cuModuleGetFunction(self._module, b"deep"), 0, 64)

    def _launch(self, function: int, stream: int, parameter: int) -> None:
        self._cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, [parameter], [])
