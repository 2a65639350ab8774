#pragma once

#include "process.h"

/* After the driver was asked to free a pool's allocation, whose record was taken before. */
void gs_end_pooled_free(CUresult result, struct gs_record *record, bool in_stream);
