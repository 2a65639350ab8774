/* Goes in front of the simulated driver, whose streams are always idle. */
#include <cuda.h>

CUresult cuStreamQuery(CUstream) { return CUDA_ERROR_NOT_READY; }
