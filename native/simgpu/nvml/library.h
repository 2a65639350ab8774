/* What the parts of the simulated NVML share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "state.h"

/* Declares every version of every call under its real name, and exports just those. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop

#define VALID(condition) REQUIRE(condition, NVML_ERROR_INVALID_ARGUMENT)

/* Each call starts with one of these, which fail as the machine's faults say. */
#define ENTER() TRY(check_call(__func__, EVERY_GPU))
#define ENTER_DEVICE(device) TRY(check_device_call(__func__, device))

/* A device handle points to the card in the shared state. */
static inline struct gpu *card(nvmlDevice_t device) { return (struct gpu *)device; }
static inline int gpu_of(nvmlDevice_t device) { return card(device) - state->gpus; }
static inline nvmlDevice_t handle_of(int gpu) { return (nvmlDevice_t)&state->gpus[gpu]; }

nvmlReturn_t check_call(const char *call, int gpu);
nvmlReturn_t check_device_call(const char *call, nvmlDevice_t device);
nvmlReturn_t copy_text(char *to, unsigned size, const char *text);
