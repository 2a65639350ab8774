#include "settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIMITS_FILE GS_HOOK_FOLDER "/limits"
#define ACCOUNT_FILE "/opt/gpushare/account/account"
#define RUN_LIMITS "GPUSHARE_RUN_LIMITS"
#define RUN_ACCOUNT "GPUSHARE_RUN_ACCOUNT"
#define VOLCANO_LIMIT "VOLCANO_GPU_ALLOCATED"

#define MIB (UINT64_C(1) << 20)

#define FAIL(...) (snprintf(problem, GS_PROBLEM_LENGTH, __VA_ARGS__), false)

static bool read_limits_file(struct gs_limits *limits, char *problem)
{
    char text[GS_LIMITS_MAX_LENGTH];
    int fd = open(LIMITS_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof text);
    int error = errno;
    if (fd >= 0)
        close(fd);
    if (length < 0)
        return FAIL("cannot read " LIMITS_FILE ": %s", strerror(error));
    if ((size_t)length == sizeof text || !gs_parse_limits(text, (size_t)length, limits))
        return FAIL(LIMITS_FILE " is damaged, or of a later version");
    return true;
}

static bool load_from_pod(struct gs_settings *settings, char *problem)
{
    snprintf(settings->account_path, sizeof settings->account_path, ACCOUNT_FILE);
    settings->in_pod = read_limits_file(&settings->limits, problem);
    return settings->in_pod;
}

uint64_t gs_read_pod_limit(const uint8_t uuid[16])
{
    struct gs_limits limits;
    char unused[GS_PROBLEM_LENGTH];
    return read_limits_file(&limits, unused) ? gs_limit_of(&limits, uuid) : 0;
}

/* The variable holds a limits file, with commas for newlines. */
static bool load_from_run(struct gs_settings *settings, const char *value, char *problem)
{
    char text[GS_LIMITS_MAX_LENGTH];
    size_t length = 0;
    for (; length < sizeof text && value[length]; length++)
        text[length] = value[length] == ',' ? '\n' : value[length];
    const char *path = secure_getenv(RUN_ACCOUNT);
    if (value[length] || !gs_parse_limits(text, length, &settings->limits))
        return FAIL(RUN_LIMITS ", which `gpushare run` sets, is damaged");
    if (!path || path[0] != '/' || strlen(path) >= sizeof settings->account_path)
        return FAIL(RUN_ACCOUNT ", which `gpushare run` sets, is missing or damaged");
    snprintf(settings->account_path, sizeof settings->account_path, "%s", path);
    settings->under_run = true;
    return true;
}

static bool load_from_volcano(struct gs_settings *settings, const char *text, char *problem)
{
    uint64_t mib;
    if (!gs_parse_size(text, strlen(text), &mib) || mib == 0 || mib > GS_LARGEST_SIZE / MIB)
        return FAIL(VOLCANO_LIMIT " is not a positive whole number of MiB");
    settings->limits =
        (struct gs_limits){.context_overhead = GS_AUTO_OVERHEAD, .other_gpus = mib * MIB};
    /* A pod's containers share /dev/shm, but each has its own limit and its own root. */
    struct stat root;
    if (stat("/", &root) != 0)
        return FAIL("cannot tell which container this is: %s", strerror(errno));
    snprintf(settings->account_path, sizeof settings->account_path,
             "/dev/shm/gpushare-%llx-%llx/account", (unsigned long long)root.st_dev,
             (unsigned long long)root.st_ino);
    return true;
}

bool gs_load_settings(struct gs_settings *settings, char problem[GS_PROBLEM_LENGTH])
{
    /* No variable can stand in for a pod's file, even when that is missing. */
    struct stat folder;
    if (lstat(GS_HOOK_FOLDER, &folder) == 0 || errno != ENOENT)
        return load_from_pod(settings, problem);
    const char *text = secure_getenv(RUN_LIMITS);
    if (text)
        return load_from_run(settings, text, problem);
    text = secure_getenv(VOLCANO_LIMIT);
    if (text)
        return load_from_volcano(settings, text, problem);
    return FAIL("no limit is set: there is neither " LIMITS_FILE " nor " VOLCANO_LIMIT);
}
