/* Where this process's limits come from, and where its account is. */
#pragma once

#include "limits_file.h"

#define GS_HOOK_FOLDER "/opt/gpushare/hook"
#define GS_PROBLEM_LENGTH 384

struct gs_settings {
    struct gs_limits limits;
    char account_path[256];
    bool under_run; /* and so in no container of its own, and with no agent */
    bool in_pod;    /* where the agent may raise the limits */
};

/* Fills `settings`, or else says in `problem` why there are none. */
bool gs_load_settings(struct gs_settings *settings, char problem[GS_PROBLEM_LENGTH]);

/* The limit on one GPU as a pod's file has it now, or 0 if that cannot be read. */
uint64_t gs_read_pod_limit(const uint8_t uuid[16]);
