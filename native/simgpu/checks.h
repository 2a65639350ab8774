/* Early returns. Success is 0 in both CUDA and NVML. */
#pragma once

#define UNUSED __attribute__((unused))
#define REQUIRE(condition, error)                                                                  \
    do {                                                                                           \
        if (!(condition)) return error;                                                            \
    } while (0)
#define TRY(call)                                                                                  \
    do {                                                                                           \
        __auto_type result_ = (call);                                                              \
        if (result_) return result_;                                                               \
    } while (0)
