/* Mapping `gate` and `activity`. The settings must be loaded. On failure `problem` says why. */
#pragma once

#include "../settings.h"
#include "layout.h"

const struct gs_gate *gs_map_gate(char problem[GS_PROBLEM_LENGTH]);

/* Makes the file if need be, and takes a slot until this process dies or calls exec. */
struct gs_activity_file *gs_join_activity(const uint8_t uuid[16], struct gs_activity_slot **slot,
                                          char problem[GS_PROBLEM_LENGTH]);

/* The driver registers an address once, for one context, so each context needs its own. */
void *gs_map_activity_again(char problem[GS_PROBLEM_LENGTH]);
