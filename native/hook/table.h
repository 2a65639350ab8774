/* A hash table from the driver's addresses and handles to what we know of them. No locking. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gs_gpu;

struct gs_record {
    uint64_t key; /* never 0, which marks a free place */
    uint64_t bytes;
    struct gs_gpu *gpu;
    void *owner; /* each table says what this is */
};

/* All zeros is an empty table. */
struct gs_table {
    struct gs_record *records;
    size_t capacity, count;
};

/* The record stays where it is only until the table next changes. */
struct gs_record *gs_table_find(const struct gs_table *table, uint64_t key);

/* The place for `key`: the record that has it, or a new one that is empty but for the key.
 * NULL when the host is out of memory. */
struct gs_record *gs_table_place(struct gs_table *table, uint64_t key);

/* Starts to fetch the place for `key` into the processor's cache. */
void gs_table_prefetch(const struct gs_table *table, uint64_t key);

/* Removes a record and hands it over. False if there is none. */
bool gs_table_take(struct gs_table *table, uint64_t key, struct gs_record *taken);

/* Removes every record for which `remove` answers true. It may be asked twice about the others. */
void gs_table_remove_if(struct gs_table *table, bool (*remove)(struct gs_record *, void *),
                        void *argument);
