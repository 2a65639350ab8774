/* The calls that only the second build replaces. */
#include "turns.h"

#define LEGACY(stream) (stream)

/* `meaning` says what the variant means by a null stream. */
#define LAUNCH(name, meaning, stream, parameters, ...) \
    CUresult name parameters \
    { \
        return GS_IN_TURN(meaning(stream), false, DRIVER(name)(__VA_ARGS__)); \
    }

#define LAUNCH_TWINS(name, ...) \
    LAUNCH(name, LEGACY, __VA_ARGS__) LAUNCH(name##_ptsz, gs_per_thread, __VA_ARGS__)

#define SHAPE_PARAMETERS \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
        unsigned block_z, unsigned shared_bytes
#define SHAPE grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes

LAUNCH_TWINS(cuLaunchKernel, stream,
             (CUfunction kernel, SHAPE_PARAMETERS, CUstream stream, void **arguments, void **extra),
             kernel, SHAPE, stream, arguments, extra)
LAUNCH_TWINS(cuLaunchCooperativeKernel, stream,
             (CUfunction kernel, SHAPE_PARAMETERS, CUstream stream, void **arguments),
             kernel, SHAPE, stream, arguments)
LAUNCH_TWINS(cuLaunchKernelEx, config ? config->hStream : NULL,
             (const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra),
             config, kernel, arguments, extra)
LAUNCH(cuLaunch, LEGACY, NULL, (CUfunction kernel), kernel)
LAUNCH(cuLaunchGrid, LEGACY, NULL, (CUfunction kernel, int width, int height),
       kernel, width, height)
LAUNCH(cuLaunchGridAsync, LEGACY, stream,
       (CUfunction kernel, int width, int height, CUstream stream), kernel, width, height, stream)

/* Programs also wait for their kernels through an event, or inside a copy to the host. These calls
 * are never held. They only mark the stream's last launches, or those would run uncharged. */
#define AWAIT(name, meaning, stream, parameters, ...) \
    CUresult name parameters \
    { \
        return GS_AFTER_MARKING(meaning(stream), DRIVER(name)(__VA_ARGS__)); \
    }

#define AWAIT_TWINS(name, suffix, ...) \
    AWAIT(name, LEGACY, __VA_ARGS__) AWAIT(name##suffix, gs_per_thread, __VA_ARGS__)

AWAIT_TWINS(cuEventRecord, _ptsz, stream, (CUevent event, CUstream stream), event, stream)
AWAIT_TWINS(cuEventRecordWithFlags, _ptsz, stream, (CUevent event, CUstream stream, unsigned flags),
            event, stream, flags)
AWAIT_TWINS(cuMemcpy, _ptds, NULL, (CUdeviceptr to, CUdeviceptr from, size_t size), to, from, size)
AWAIT_TWINS(cuMemcpyAsync, _ptsz, stream,
            (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream),
            to, from, size, stream)
AWAIT_TWINS(cuMemcpyDtoH_v2, _ptds, NULL, (void *to, CUdeviceptr from, size_t size), to, from, size)
AWAIT_TWINS(cuMemcpyDtoHAsync_v2, _ptsz, stream,
            (void *to, CUdeviceptr from, size_t size, CUstream stream), to, from, size, stream)
