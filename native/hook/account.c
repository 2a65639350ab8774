/* A process shows that it is alive by a lock on its slot. The lock belongs to an open file
 * description that only the mapping refers to, so the kernel drops it exactly when the address
 * space goes: at exit, kill or exec. No descriptor stays open for the program to close or inherit,
 * and no process ID decides, so neither PID namespaces nor reused IDs matter. */
#include "account.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef F_OFD_SETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

enum { JOIN_ATTEMPTS = 4, OLD_SLOTS_TRIED = 8 };

static off_t offset_of_slot(unsigned slot)
{
    return (off_t)(offsetof(struct gs_account_file, slots) + slot * sizeof(struct gs_slot));
}

/* Never waits. Owners hold write locks; those who clear a dead slot share a read lock. */
static bool lock_slot(int fd, unsigned slot, short type)
{
    struct flock lock = {
        .l_type = type, .l_whence = SEEK_SET, .l_start = offset_of_slot(slot), .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

static off_t offset_of_pids(unsigned slot)
{
    return GS_PID_LOCKS + ((off_t)slot << GS_PID_BITS);
}

/* As a lock, the ID needs no room in the file and cannot outlive its process. */
static void announce_pid(int fd, unsigned slot)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = offset_of_pids(slot) + getpid(), .l_len = 1};
    fcntl(fd, F_OFD_SETLK, &lock);
}

/* 0 if the slot has no owner. */
static unsigned pid_in(int fd, unsigned slot)
{
    off_t first = offset_of_pids(slot);
    struct flock lock = {.l_type = F_RDLCK, .l_start = first, .l_len = 1 << GS_PID_BITS};
    bool locked = fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    return locked && lock.l_start > first ? (unsigned)(lock.l_start - first) : 0;
}

bool gs_back_with_memory(int fd, off_t offset, off_t length)
{
    int result;
    do
        result = fallocate(fd, 0, offset, length);
    while (result != 0 && errno == EINTR);
    return result == 0 || errno == EOPNOTSUPP;
}

/* Others may enter the folder but not list it, so only those who know the file's name reach it. */
static void make_folder_of(const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    char *slash = strrchr(folder, '/');
    if (!slash)
        return;
    *slash = '\0';
    if (mkdir(folder, 0711) == 0)
        chmod(folder, 0711);
}

int gs_create_shared(const char *path, const void *header, size_t header_size, off_t size)
{
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.XXXXXX", path) >= (int)sizeof draft)
        return ENAMETOOLONG;
    make_folder_of(path);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return errno;
    bool made = fchmod(fd, 0666) == 0 && ftruncate(fd, size) == 0 &&
                write(fd, header, header_size) == (ssize_t)header_size &&
                (link(draft, path) == 0 || errno == EEXIST);
    int error = made ? 0 : errno;
    unlink(draft);
    close(fd);
    return error;
}

static int open_existing(const char *path)
{
    return open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
}

static void clear_slot(struct gs_account_file *file, unsigned slot)
{
    for (unsigned row = 0; row < GS_MAX_GPUS; row++)
        gs_tally_clear(file, row, slot);
}

/* A few slots that have been used, then all from the first unused one. Trying each old slot in
 * turn would make a thousand processes start slowly, and trying none would make the file grow. */
static unsigned slot_to_try(unsigned attempt, unsigned used, unsigned seed)
{
    if (attempt < OLD_SLOTS_TRIED && used)
        return (seed + attempt) % used;
    return (used + (unsigned)gs_minus(attempt, OLD_SLOTS_TRIED)) % GS_MAX_SLOTS;
}

static const char *take_slot(struct gs_account *account, struct gs_account_file *file, int fd)
{
    unsigned used = (unsigned)gs_least(GS_LOAD(file->header.slots_used), GS_MAX_SLOTS);
    unsigned seed = (unsigned)getpid() * 2654435761u >> 16;
    for (unsigned attempt = 0; attempt < OLD_SLOTS_TRIED + GS_MAX_SLOTS; attempt++) {
        unsigned slot = slot_to_try(attempt, used, seed);
        if (!lock_slot(fd, slot, F_RDLCK)) {
            if (errno != EAGAIN && errno != EACCES)
                return strerror(errno);
            continue;
        }
        if (!gs_back_with_memory(fd, offset_of_slot(slot), sizeof(struct gs_slot)))
            return strerror(errno);
        /* Cleared first, or the last owner's memory would for a moment pass as ours. */
        clear_slot(file, slot);
        if (!lock_slot(fd, slot, F_WRLCK)) {
            lock_slot(fd, slot, F_UNLCK);
            continue;
        }
        while ((used = GS_LOAD(file->header.slots_used)) <= slot)
            GS_SWAP_IF(file->header.slots_used, used, slot + 1);
        announce_pid(fd, slot);
        account->slot = slot;
        return NULL;
    }
    return "too many processes use it";
}

static const char *join_open_file(struct gs_account *account, int fd)
{
    struct stat status;
    struct gs_account_header header;
    if (fstat(fd, &status) != 0 || status.st_size != sizeof(struct gs_account_file) ||
        read(fd, &header, sizeof header) != (ssize_t)sizeof header ||
        memcmp(header.magic, GS_ACCOUNT_MAGIC, sizeof header.magic) != 0 ||
        header.version != GS_ACCOUNT_VERSION)
        return "it is damaged, or of another version";
    struct gs_account_file *file =
        mmap(NULL, sizeof *file, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED)
        return strerror(errno);
    const char *problem = madvise(file, sizeof *file, MADV_DONTFORK) == 0
                              ? take_slot(account, file, fd)
                              : strerror(errno);
    /* `gpushare run` removes an account once it is empty, which may have been just now. */
    if (!problem && (fstat(fd, &status) != 0 || status.st_nlink == 0))
        problem = "it was removed";
    if (problem) {
        munmap(file, sizeof *file);
        return problem;
    }
    account->inode = status.st_ino;
    account->file = file;
    return NULL;
}

static const char *join_once(struct gs_account *account)
{
    int fd = open_existing(account->path);
    if (fd < 0 && errno == ENOENT) {
        struct gs_account_header header = {.version = GS_ACCOUNT_VERSION};
        memcpy(header.magic, GS_ACCOUNT_MAGIC, sizeof header.magic);
        int error = gs_create_shared(account->path, &header, sizeof header, sizeof *account->file);
        if (error)
            return strerror(error);
        fd = open_existing(account->path);
    }
    if (fd < 0)
        return strerror(errno);
    const char *problem = join_open_file(account, fd);
    close(fd);
    return problem;
}

const char *gs_account_join(struct gs_account *account, const char *path)
{
    account->path = path;
    const char *problem = join_once(account);
    for (int attempt = 1; problem && attempt < JOIN_ATTEMPTS; attempt++)
        problem = join_once(account);
    return problem;
}

int gs_account_row(struct gs_account *account, const uint8_t uuid[16])
{
    union gs_pair id;
    memcpy(id.uuid, uuid, sizeof id.uuid);
    for (int row = 0; row < GS_MAX_GPUS; row++) {
        union gs_pair *place = &account->file->header.rows[row].id;
        if (gs_swap_pair_if(place, (union gs_pair){0}, id) || gs_swap_pair_if(place, id, id))
            return row;
    }
    return -1;
}

/* A descriptor for trying others' locks, or -1, with which everyone counts as alive. */
static int reopen(const struct gs_account *account)
{
    struct stat status;
    int fd = open_existing(account->path);
    if (fd >= 0 && (fstat(fd, &status) != 0 || status.st_ino != account->inode)) {
        close(fd);
        return -1;
    }
    return fd;
}

void gs_account_sweep(const struct gs_account *account, unsigned row)
{
    struct gs_account_file *file = account->file;
    uint64_t correction = GS_LOAD(file->header.rows[row].correction);
    bool measured_process_lives = false;
    int fd = -1;
    unsigned used = (unsigned)gs_least(GS_LOAD(file->header.slots_used), GS_MAX_SLOTS);
    for (unsigned slot = 0; slot < used; slot++) {
        struct gs_holding *holding = &file->slots[slot].on[row];
        uint64_t ticket = GS_LOAD(holding->ticket);
        if (!ticket && !GS_LOAD(holding->bytes[0]) && !GS_LOAD(holding->bytes[1]))
            continue;
        if (slot != account->slot && fd < 0)
            fd = reopen(account);
        if (slot != account->slot && lock_slot(fd, slot, F_RDLCK)) {
            gs_tally_clear(file, row, slot);
            lock_slot(fd, slot, F_UNLCK);
        } else if (ticket && ticket <= correction >> 32) {
            measured_process_lives = true;
        }
    }
    if (fd >= 0)
        close(fd);
    /* Otherwise a restarted container would pay for its last life until the agent's next look. */
    if (correction && !measured_process_lives)
        GS_SWAP_IF(file->header.rows[row].correction, correction, 0);
}

void gs_account_set_present(struct gs_account *account, unsigned row, bool present)
{
    struct gs_account_file *file = account->file;
    uint32_t ticket = present ? __atomic_add_fetch(&file->header.tickets, 1, __ATOMIC_ACQ_REL) : 0;
    GS_STORE(file->slots[account->slot].on[row].ticket, ticket);
}

unsigned gs_account_users(const struct gs_account *account, unsigned row, struct gs_user *users)
{
    int fd = reopen(account);
    unsigned count = 0, used = GS_LOAD(account->file->header.slots_used);
    for (unsigned slot = 0; slot < gs_least(used, GS_MAX_SLOTS); slot++) {
        const struct gs_holding *holding = &account->file->slots[slot].on[row];
        unsigned pid = GS_LOAD(holding->ticket) ? pid_in(fd, slot) : 0;
        if (pid)
            users[count++] = (struct gs_user){pid, gs_tally_held(holding)};
    }
    if (fd >= 0)
        close(fd);
    return count;
}

void gs_account_lower_correction(struct gs_account *account, unsigned row, uint64_t bytes)
{
    uint64_t *word = &account->file->header.rows[row].correction, seen;
    uint64_t units = gs_plus(bytes, GS_CORRECTION_UNIT - 1) / GS_CORRECTION_UNIT;
    do
        seen = GS_LOAD(*word);
    while (!GS_SWAP_IF(*word, seen, seen - gs_least(seen & UINT32_MAX, units)));
}
