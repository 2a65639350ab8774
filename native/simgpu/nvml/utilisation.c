/* How busy a card is, and with whom, from the driver's periodic samples. */
#include <pthread.h>
#include <time.h>

#include "library.h"
#include "shared_time.h"

struct reading {
    unsigned count;
    struct {
        uint64_t stamp; /* microseconds on the wall clock */
        unsigned percent;
        unsigned pid; /* 0 if the caller may not see it */
    } samples[MAX_SAMPLES];
};

static unsigned visible_pid(const struct tally *tally, uint64_t namespace) {
    if (!namespace) return tally->pid;
    return tally->pid_namespace == namespace ? tally->own_pid : 0;
}

/* In whole milliseconds and read once, so that a sample keeps its stamp from call to call. */
static uint64_t wall_clock_lead_us(void) {
    static uint64_t lead;
    struct timespec wall;
    if (!lead && clock_gettime(CLOCK_REALTIME, &wall) == 0)
        lead = (wall.tv_sec * 1000000000ull + wall.tv_nsec - monotonic_ns()) / 1000000 * 1000;
    return lead;
}

static struct reading read_samples(int gpu) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct reading reading = {0};
    if (!time_has_begun(gpu)) return reading;
    uint64_t namespace = state->lists_host_pids ? 0 : pid_namespace();
    pthread_mutex_lock(&lock);
    const struct shared_time *time = time_lock(gpu);
    for (uint64_t age = MAX_SAMPLES; time && age; age--) {
        const struct sample *sample = &time->samples[(time->sample_count - age) % MAX_SAMPLES];
        if (age > time->sample_count || sample->at + SAMPLE_DELAY_NS > time->timeline.now) continue;
        reading.samples[reading.count].stamp = sample->at / 1000 + wall_clock_lead_us();
        reading.samples[reading.count].percent = sample->percent;
        reading.samples[reading.count++].pid =
            sample->named ? visible_pid(&time->tallies[sample->tally], namespace) : 0;
    }
    if (time) time_unlock(gpu);
    pthread_mutex_unlock(&lock);
    return reading;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER_DEVICE(device);
    REQUIRE(!card(device)->mig, NVML_ERROR_NOT_SUPPORTED);
    VALID(rates);
    struct reading reading = read_samples(gpu_of(device));
    unsigned sampled = reading.count ? reading.samples[reading.count - 1].percent : 0;
    *rates = (nvmlUtilization_t){.gpu = card(device)->utilisation ?: sampled};
    return NVML_SUCCESS;
}

/* One entry for each process, with its mean over the samples since `last_seen`. */
static unsigned sum_by_process(const struct reading *reading, uint64_t last_seen,
                               nvmlProcessUtilizationSample_t *sums) {
    unsigned found = 0, periods = 0;
    for (unsigned i = 0; i < reading->count; i++) {
        if (reading->samples[i].stamp <= last_seen) continue;
        periods++;
        if (!reading->samples[i].pid) continue;
        unsigned place = 0;
        while (place < found && sums[place].pid != reading->samples[i].pid) place++;
        if (place == found)
            sums[found++] = (nvmlProcessUtilizationSample_t){.pid = reading->samples[i].pid};
        sums[place].smUtil += reading->samples[i].percent;
        sums[place].timeStamp = reading->samples[i].stamp;
    }
    for (unsigned place = 0; place < found; place++) sums[place].smUtil /= periods;
    return found;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *entries,
                                             unsigned *count, unsigned long long last_seen) {
    ENTER_DEVICE(device);
    VALID(count);
    REQUIRE(!card(device)->mig, NVML_ERROR_NOT_SUPPORTED);
    if (!entries || !*count) {
        *count = MAX_SAMPLES; /* room for the most that there can be, even when there are none */
        return NVML_ERROR_INSUFFICIENT_SIZE;
    }
    struct reading reading = read_samples(gpu_of(device));
    nvmlProcessUtilizationSample_t sums[MAX_SAMPLES];
    unsigned room = *count;
    *count = sum_by_process(&reading, last_seen, sums);
    REQUIRE(*count, NVML_ERROR_NOT_FOUND);
    REQUIRE(*count <= room, NVML_ERROR_INSUFFICIENT_SIZE);
    memcpy(entries, sums, *count * sizeof *sums);
    return NVML_SUCCESS;
}
