/* The arbiter's protocol, which is internal: lines on its standard input and output.
 *
 *     tenant KEY GPU ROOT ACTIVITY GATE normal|critical|measured WEIGHT LIMIT
 *     apply      the tenants since the last `apply` replace all others
 *     report     a line for each: KEY GPU CONTROL LAUNCHES USED WAITED WATCHED
 *
 * Words are percent-encoded, shares are in hundredths of a percent, and times in microseconds.
 * The answers to `apply` and `report` close with `end`. A list with a bad line changes nothing, and
 * is answered `refused WHY`.
 */
#pragma once

#include <limits.h>

#include "contender.h"

struct gs_order {
    char key[1024], gpu[41]; /* as they were sent */
    uint8_t uuid[16];
    char root[PATH_MAX], activity[1024], gate[1024];
    struct gs_terms terms;
};

/* Takes the words after `tenant`, and overwrites them. Returns NULL, or what is wrong. */
const char *gs_parse_order(char *words, struct gs_order *order);
