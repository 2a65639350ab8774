/* Linear probing, up to four fifths full: cache misses cost more than the longer probes. Removal
 * shifts records back, so there are no tombstones to slow a table down as it ages. */
#include "table.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 256 };

/* Device addresses differ only in their middle bits, which multiplying carries to the top. */
static size_t home_of(const struct gs_table *table, uint64_t key)
{
    return (key * UINT64_C(0x9e3779b97f4a7c15)) >> (__builtin_clzl(table->capacity) + 1);
}

static struct gs_record *probe(const struct gs_table *table, uint64_t key)
{
    size_t index = home_of(table, key);
    while (table->records[index].key && table->records[index].key != key)
        index = (index + 1) & (table->capacity - 1);
    return &table->records[index];
}

/* Aligned, so that no record straddles two cache lines. */
static struct gs_record *empty_records(size_t capacity)
{
    size_t bytes = capacity * sizeof(struct gs_record);
    void *records;
    if (posix_memalign(&records, sizeof(struct gs_record), bytes) != 0)
        return NULL;
    return memset(records, 0, bytes);
}

static bool grow(struct gs_table *table)
{
    struct gs_table larger = {.capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY,
                              .count = table->count};
    larger.records = empty_records(larger.capacity);
    if (!larger.records)
        return false;
    for (size_t index = 0; index < table->capacity; index++)
        if (table->records[index].key)
            *probe(&larger, table->records[index].key) = table->records[index];
    free(table->records);
    *table = larger;
    return true;
}

static void remove_at(struct gs_table *table, size_t hole)
{
    size_t mask = table->capacity - 1;
    for (size_t next = (hole + 1) & mask; table->records[next].key; next = (next + 1) & mask) {
        size_t from_home = (next - home_of(table, table->records[next].key)) & mask;
        if (from_home >= ((next - hole) & mask)) {
            table->records[hole] = table->records[next];
            hole = next;
        }
    }
    table->records[hole] = (struct gs_record){0};
    table->count--;
}

void gs_table_prefetch(const struct gs_table *table, uint64_t key)
{
    if (!table->capacity)
        return;
    size_t home = home_of(table, key);
    __builtin_prefetch(&table->records[home], 1);
    /* Probing and shifting often run on into the next cache line. */
    __builtin_prefetch(&table->records[(home + 2) & (table->capacity - 1)], 1);
}

struct gs_record *gs_table_find(const struct gs_table *table, uint64_t key)
{
    struct gs_record *record = table->count ? probe(table, key) : NULL;
    return record && record->key ? record : NULL;
}

struct gs_record *gs_table_place(struct gs_table *table, uint64_t key)
{
    if (!key || (5 * table->count >= 4 * table->capacity && !grow(table)))
        return NULL;
    struct gs_record *record = probe(table, key);
    table->count += !record->key;
    record->key = key;
    return record;
}

bool gs_table_take(struct gs_table *table, uint64_t key, struct gs_record *taken)
{
    struct gs_record *record = gs_table_find(table, key);
    if (!record)
        return false;
    *taken = *record;
    remove_at(table, (size_t)(record - table->records));
    return true;
}

void gs_table_remove_if(struct gs_table *table, bool (*remove)(struct gs_record *, void *),
                        void *argument)
{
    for (size_t index = 0; index < table->capacity; index++)
        while (table->records[index].key && remove(&table->records[index], argument))
            remove_at(table, index);
}
