/* Takes its input as an order, and as the `activity` files of a liar, one after another. Beside the
 * liar is a neighbour that always has work. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "orders.h"
#include "policy.h"

static void as_an_order(const uint8_t *data, size_t size)
{
    struct gs_order order;
    char *words = strndup((const char *)data, size);
    if (!gs_parse_order(words, &order))
        assert(order.terms.weight > 0 && order.terms.weight <= 1 && order.terms.limit > 0);
    free(words);
}

static size_t length_of_next_file(const uint8_t *data, size_t size)
{
    const uint8_t *next = memmem(data + 1, size - 1, GS_ACTIVITY_MAGIC, 8);
    return next ? (size_t)(next - data) : size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    as_an_order(data, size);
    struct gs_history history = {0};
    if (size >= sizeof(struct gs_activity_header) + sizeof history.uuid)
        memcpy(history.uuid, data + sizeof(struct gs_activity_header), sizeof history.uuid);
    struct gs_contender liar = {.terms = {size % 3, 0.3, size % 2 ? 1 : 0.3}};
    struct gs_contender neighbour = {.terms = {GS_NORMAL, 0.7, 1}, .signs = {1, 0, 1, 1, 1, false}};
    struct gs_contender *both[] = {&liar, &neighbour};
    uint64_t now = GS_TICK_NS, ticks = 0;
    while (size) {
        /* On the heap, so that a read beyond what the file gave is caught. */
        size_t length = length_of_next_file(data, size);
        void *file = memcpy(malloc(length), data, length);
        gs_read_signs(&history, file, length, now, &liar.signs);
        free(file);
        data += length;
        size -= length;
        assert(history.slots <= GS_ACTIVITY_SLOTS);
        assert(liar.signs.busy <= GS_MOST_BUSY && liar.signs.launches <= GS_MOST_LAUNCHES);
        for (int again = 0; again < 5; again++, ticks++) {
            gs_arbitrate(both, 2, now += GS_SLOW_TICK_NS, GS_SLOW_TICK_NS);
            assert(isfinite(liar.lead) && isfinite(neighbour.lead));
            assert(liar.charge >= 0 && neighbour.charge >= 0);
        }
    }
    assert(liar.used + neighbour.used <= (double)(ticks * GS_SLOW_TICK_NS) / 1e9 + 1e-6);
    return 0;
}
