#include "budget.h"

#include <stdio.h>
#include <unistd.h>

static struct gs_row *row_of(const struct gs_gpu *gpu)
{
    return &gs.account.file->header.rows[gpu->row];
}

static bool change(struct gs_gpu *gpu, uint64_t more, uint64_t less, uint64_t ceiling)
{
    return gs_tally_change(gs.account.file, gpu->row, gs.account.slot, more, less, ceiling);
}

static bool charge_if_it_fits(struct gs_gpu *gpu, uint64_t bytes)
{
    gs_lock();
    uint64_t ceiling = gs_minus(GS_LOAD(gpu->limit), gs_tally_correction(row_of(gpu)));
    bool fits = change(gpu, bytes, 0, ceiling);
    gs_unlock();
    return fits;
}

static __attribute__((noinline)) bool set_up_quietly(struct gs_gpu *gpu)
{
    char unused[GS_PROBLEM_LENGTH];
    return gs_set_up(gpu, unused);
}

bool gs_is_usable(struct gs_gpu *gpu)
{
    return GS_LOAD(gpu->usable) || set_up_quietly(gpu);
}

uint64_t gs_current_limit(struct gs_gpu *gpu)
{
    uint64_t written = gs.settings.in_pod ? gs_read_pod_limit(gpu->uuid) : 0, known;
    while ((known = GS_LOAD(gpu->limit)) < written)
        GS_SWAP_IF(gpu->limit, known, written);
    return known;
}

bool gs_try_charge(struct gs_gpu *gpu, uint64_t bytes)
{
    if (!gs_is_usable(gpu))
        return false;
    if (charge_if_it_fits(gpu, bytes))
        return true;
    gs_account_sweep(&gs.account, gpu->row);
    gs_current_limit(gpu);
    return charge_if_it_fits(gpu, bytes);
}

void gs_force_charge_locked(struct gs_gpu *gpu, uint64_t bytes)
{
    change(gpu, bytes, 0, GS_NO_CEILING);
}

void gs_force_charge(struct gs_gpu *gpu, uint64_t bytes)
{
    if (!gs_is_usable(gpu))
        return;
    gs_lock();
    gs_force_charge_locked(gpu, bytes);
    gs_unlock();
}

void gs_release_locked(struct gs_gpu *gpu, uint64_t bytes)
{
    if (bytes && GS_LOAD(gpu->usable))
        change(gpu, 0, bytes, GS_NO_CEILING);
}

void gs_release(struct gs_gpu *gpu, uint64_t bytes)
{
    gs_lock();
    gs_release_locked(gpu, bytes);
    gs_unlock();
}

static uint64_t recorded_use(const struct gs_gpu *gpu)
{
    return gs_plus(GS_LOAD(row_of(gpu)->tally.charged), gs_tally_correction(row_of(gpu)));
}

uint64_t gs_in_use(struct gs_gpu *gpu)
{
    gs_account_sweep(&gs.account, gpu->row);
    return recorded_use(gpu);
}

bool gs_surely_fits(const struct gs_gpu *gpu, uint64_t bytes)
{
    return GS_LOAD(gpu->usable) && gs_plus(recorded_use(gpu), bytes) <= GS_LOAD(gpu->limit);
}

void gs_count_managed_locked(struct gs_gpu *gpu, uint64_t more, uint64_t less)
{
    gpu->managed = gs_minus(gpu->managed + more, less);
    uint32_t units = (uint32_t)gs_least(gpu->managed / GS_CORRECTION_UNIT, UINT32_MAX);
    if (GS_LOAD(gpu->usable))
        GS_STORE(gs_own_holding(gpu)->managed, units);
}

void gs_count_managed(struct gs_gpu *gpu, uint64_t more, uint64_t less)
{
    gs_lock();
    gs_count_managed_locked(gpu, more, less);
    gs_unlock();
}

struct size_text {
    char text[32];
};

/* By integers, because %f follows the program's locale. */
static struct size_text spell(uint64_t bytes)
{
    struct size_text size;
    unsigned long long mib = bytes >> 20, rest = bytes % (1 << 20);
    if (!rest)
        snprintf(size.text, sizeof size.text, "%lluMi", mib);
    else if (mib)
        snprintf(size.text, sizeof size.text, "%llu.%02lluMi", mib, rest * 100 >> 20);
    else
        snprintf(size.text, sizeof size.text, "%llu byte%s", rest, rest == 1 ? "" : "s");
    return size;
}

/* One write, past stdio: whole lines from racing processes, and none of the program's locks. */
void gs_tell_once(bool *told, const char *news, const char *details)
{
    if (__atomic_exchange_n(told, true, __ATOMIC_ACQ_REL))
        return;
    char line[GS_PROBLEM_LENGTH + 128];
    int length = snprintf(line, sizeof line, "gpushare: %s: %s\n", news, details);
    if (write(STDERR_FILENO, line, (size_t)length) < 0)
        return; /* there is nobody to tell */
}

CUresult gs_refuse_with_advice(struct gs_gpu *gpu, uint64_t bytes, const char *what,
                               const char *advice)
{
    char details[GS_PROBLEM_LENGTH];
    if (!gs_set_up(gpu, details)) {
        gs_tell_once(&gs.told_problem, "refusing GPU memory", details);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    __atomic_add_fetch(&row_of(gpu)->refusals, 1, __ATOMIC_RELAXED);
    snprintf(details, sizeof details, "the limit is %s, %s is in use, and %s needs %s%s",
             spell(GS_LOAD(gpu->limit)).text, spell(recorded_use(gpu)).text, what,
             spell(bytes).text, advice);
    gs_tell_once(&gs.told_refusal, "out of GPU memory", details);
    return CUDA_ERROR_OUT_OF_MEMORY;
}
