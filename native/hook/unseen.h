/* What the driver takes with no call to show for it: modules, executable graphs, rounding, and a
 * context beyond its overhead. It is NVML's figure for this process, less all that is charged. */
#pragma once

#include "budget.h"

/* Takes the loader's lock, so none of ours may be held. */
void gs_open_nvml(void);

/* Around the start of a process's first context on a GPU, and at the end of its last. These need
 * the GPU's context_lock. */
void gs_look_before_context(struct gs_gpu *gpu);
void gs_find_self(struct gs_gpu *gpu);
void gs_forget_self(struct gs_gpu *gpu);

/* These ask NVML, which can be slow. The second only ever gives back, so it may be called while the
 * driver holds something that the caller has yet to charge. The third only ever charges, so it may
 * be called while other threads have charged what the driver does not hold yet. */
void gs_measure_unseen(struct gs_gpu *gpu);
void gs_recheck_unseen(struct gs_gpu *gpu);
void gs_charge_new_unseen(struct gs_gpu *gpu);

/* Blocks take their rounding with them, which other processes should not be refused for. So this
 * rechecks once the process holds half of what it did when it was last measured. */
void gs_recheck_after_free(struct gs_gpu *gpu);

/* Counts an allocation that is about to be charged. True once the process has asked for as much,
 * since it was last measured, as would be left. Frees do not lower that count, since a program may
 * load more kernels between two fillings. */
bool gs_is_due_for_measuring(struct gs_gpu *gpu, uint64_t bytes);

/* Memory that its exporter is charged for, and that NVML may list under this process too. */
void gs_note_import(CUdeviceptr address, uint64_t bytes);
void gs_forget_imports_locked(CUdeviceptr start, CUdeviceptr end);
