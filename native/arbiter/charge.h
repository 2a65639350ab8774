/* Who used a tick. Marks show who had work queued, not whose work ran. */
#pragma once

#include "contender.h"

/* Sets each `charge`. They add up to `elapsed`, unless nobody was busy. */
void gs_charge(struct gs_contender *const *all, unsigned count, double elapsed);

/* The part of the time that it keeps the card busy when it has it to itself. 1 if unknown. */
double gs_duty(const struct gs_contender *contender);

/* How fast it launches beside others, against alone. 0 if it launches too seldom to tell, and
 * infinite until it has been tried. */
double gs_speed_beside_others(const struct gs_contender *contender);
