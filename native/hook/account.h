/* The account file: making it, taking a slot in it, and clearing the slots of the dead. */
#pragma once

#include <sys/types.h>

#include "tally.h"

struct gs_account {
    struct gs_account_file *file; /* NULL until joined */
    unsigned slot;
    const char *path;
    ino_t inode;
};

/* The file appears complete and open to every user, or not at all. Returns an errno. */
int gs_create_shared(const char *path, const void *header, size_t header_size, off_t size);

/* Touching a hole in a full tmpfs raises SIGBUS, so pages are claimed before they are used. */
bool gs_back_with_memory(int fd, off_t offset, off_t length);

/* Maps the file at `path`, which is made if need be, and takes a slot. The slot is this process's
 * until it dies or calls exec; children do not inherit it. Returns NULL, or what went wrong. */
const char *gs_account_join(struct gs_account *account, const char *path);

/* The row of a GPU, or -1 if all rows are taken by others. */
int gs_account_row(struct gs_account *account, const uint8_t uuid[16]);

/* Gives back what dead processes held on one GPU, and drops a correction that was theirs. */
void gs_account_sweep(const struct gs_account *account, unsigned row);

/* Says whether this process has a context on a GPU. */
void gs_account_set_present(struct gs_account *account, unsigned row, bool present);

struct gs_user {
    unsigned pid;
    uint64_t bytes;
};

/* The live processes that have a context on a GPU. `users` has room for GS_MAX_SLOTS. */
unsigned gs_account_users(const struct gs_account *account, unsigned row, struct gs_user *users);

void gs_account_lower_correction(struct gs_account *account, unsigned row, uint64_t bytes);
