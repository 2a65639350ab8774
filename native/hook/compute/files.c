#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../process.h"
#include "mappings.h"

#ifndef F_OFD_SETLK
#define F_OFD_SETLK 37
#endif

#define ACTIVITY_SIZE sizeof(struct gs_activity_file)
#define DAMAGED "it is damaged, or of another version"

struct path {
    char text[sizeof gs.settings.account_path + sizeof GS_ACTIVITY_NAME];
};

static struct path beside_account(const char *name)
{
    struct path path;
    const char *account = gs.settings.account_path;
    int folder_length = (int)(strrchr(account, '/') - account);
    snprintf(path.text, sizeof path.text, "%.*s/%s", folder_length, account, name);
    return path;
}

static void *fail(const struct path *path, const char *cause, int fd, char *problem)
{
    snprintf(problem, GS_PROBLEM_LENGTH, "cannot use %s: %s", path->text, cause);
    if (fd >= 0)
        close(fd);
    return NULL;
}

/* Leaves the file open in `fd`, unless it fails. */
static void *map_file(const struct path *path, size_t size, bool writable, int *fd, char *problem)
{
    struct stat status;
    *fd = open(path->text, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (*fd < 0 || fstat(*fd, &status) != 0)
        return fail(path, strerror(errno), *fd, problem);
    if (status.st_size != (off_t)size)
        return fail(path, DAMAGED, *fd, problem);
    if (writable && !gs_back_with_memory(*fd, 0, (off_t)size))
        return fail(path, strerror(errno), *fd, problem);
    void *mapping = gs_map_shared(*fd, size, writable);
    return mapping ? mapping : fail(path, strerror(errno), *fd, problem);
}

static void *map_and_close(struct path path, size_t size, bool writable, char *problem)
{
    int fd;
    void *mapping = map_file(&path, size, writable, &fd, problem);
    if (mapping)
        close(fd);
    return mapping;
}

const struct gs_gate *gs_map_gate(char problem[GS_PROBLEM_LENGTH])
{
    struct path in_pod = {GS_HOOK_FOLDER "/" GS_GATE_NAME};
    return map_and_close(gs.settings.under_run ? beside_account(GS_GATE_NAME) : in_pod,
                         GS_GATE_FILE_SIZE, false, problem);
}

void *gs_map_activity_again(char problem[GS_PROBLEM_LENGTH])
{
    return map_and_close(beside_account(GS_ACTIVITY_NAME), ACTIVITY_SIZE, true, problem);
}

/* As in the account, only the mapping refers to the lock's open file description. */
static struct gs_activity_slot *take_slot(struct gs_activity_file *file, int fd)
{
    for (uint32_t index = 0, used; index < GS_ACTIVITY_SLOTS; index++) {
        struct gs_activity_slot *slot = &file->slots[index];
        struct flock lock = {.l_type = F_WRLCK, .l_start = (char *)slot - (char *)file, .l_len = 1};
        if (fcntl(fd, F_OFD_SETLK, &lock) != 0)
            continue;
        GS_STORE(slot->state, GS_SLOT_UNUSED);
        memset(slot, 0, sizeof *slot);
        while ((used = GS_LOAD(file->header.slots_used)) <= index)
            GS_SWAP_IF(file->header.slots_used, used, index + 1);
        return slot;
    }
    return NULL;
}

struct gs_activity_file *gs_join_activity(const uint8_t uuid[16], struct gs_activity_slot **slot,
                                          char problem[GS_PROBLEM_LENGTH])
{
    struct path path = beside_account(GS_ACTIVITY_NAME);
    struct gs_activity_header header = {.version = GS_ACTIVITY_VERSION};
    memcpy(header.magic, GS_ACTIVITY_MAGIC, sizeof header.magic);
    bool missing = access(path.text, F_OK) != 0;
    int error = missing ? gs_create_shared(path.text, &header, sizeof header, ACTIVITY_SIZE) : 0;
    if (error)
        return fail(&path, strerror(error), -1, problem);
    int fd;
    struct gs_activity_file *file = map_file(&path, ACTIVITY_SIZE, true, &fd, problem);
    if (!file)
        return NULL;
    bool known = memcmp(file->header.magic, header.magic, sizeof header.magic) == 0 &&
                 file->header.version == header.version;
    struct gs_activity_slot *taken = known ? take_slot(file, fd) : NULL;
    if (!taken) {
        gs_unmap_shared(file, ACTIVITY_SIZE);
        return fail(&path, known ? "too many processes use it" : DAMAGED, fd, problem);
    }
    close(fd);
    memcpy(taken->uuid, uuid, sizeof taken->uuid);
    *slot = taken;
    return file;
}
