#include "orders.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../hook/limits_file.h"

enum { KEY, GPU, ROOT, ACTIVITY, GATE, ROLE, WEIGHT, LIMIT, WORDS };
#define WHOLE_CARD 10000

static bool copy(char *to, size_t room, const char *word)
{
    return *word && (size_t)snprintf(to, room, "%s", word) < room;
}

static bool decode(char *to, size_t room, const char *word)
{
    size_t length = 0;
    for (; *word && length + 1 < room; word++) {
        char letter = *word;
        if (letter == '%') {
            if (!isxdigit((unsigned char)word[1]) || !isxdigit((unsigned char)word[2]))
                return false;
            letter = (char)strtol((char[]){word[1], word[2], '\0'}, NULL, 16);
            word += 2;
        }
        to[length++] = letter;
    }
    to[length] = '\0';
    return !*word && length && strlen(to) == length;
}

static bool parse_share(const char *word, double *share)
{
    uint64_t parts;
    if (!gs_parse_size(word, strlen(word), &parts) || parts < 1 || parts > WHOLE_CARD)
        return false;
    *share = (double)parts / WHOLE_CARD;
    return true;
}

static bool parse_role(const char *word, enum gs_role *role)
{
    static const char *const names[] = {
        [GS_NORMAL] = "normal", [GS_CRITICAL] = "critical", [GS_MEASURED] = "measured"};
    for (*role = GS_NORMAL; *role <= GS_MEASURED; ++*role)
        if (strcmp(word, names[*role]) == 0)
            return true;
    return false;
}

const char *gs_parse_order(char *words, struct gs_order *order)
{
    const char *word[WORDS];
    for (int i = 0; i < WORDS; i++)
        if (!(word[i] = strsep(&words, " ")))
            return "a tenant with too few words";
    if (words)
        return "a tenant with too many words";
    if (!copy(order->key, sizeof order->key, word[KEY]))
        return "a key that is empty or too long";
    if (!copy(order->gpu, sizeof order->gpu, word[GPU]) ||
        !gs_parse_uuid(order->gpu, strlen(order->gpu), order->uuid))
        return "a GPU that is not named by its UUID";
    if (!decode(order->root, sizeof order->root, word[ROOT]) ||
        !decode(order->activity, sizeof order->activity, word[ACTIVITY]) ||
        !decode(order->gate, sizeof order->gate, word[GATE]))
        return "a path that is empty, too long or badly encoded";
    if (!parse_role(word[ROLE], &order->terms.role))
        return "an unknown role";
    if (!parse_share(word[WEIGHT], &order->terms.weight) ||
        !parse_share(word[LIMIT], &order->terms.limit))
        return "a share that is not between 0.01 and 100 percent";
    return NULL;
}
