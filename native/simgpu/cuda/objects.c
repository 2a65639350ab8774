/* The live objects, so that a stale or invented handle is an error and never a crash. */
#include <search.h>

#include "driver.h"

struct object *objects[KIND_COUNT];
static void *by_handle;

static int compare(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void *object_create(size_t size, enum kind kind, CUcontext owner, void (*finish)(void *)) {
    struct object *object = calloc(1, size);
    if (!object || !tsearch(object, &by_handle, compare)) abort();
    *object = (struct object){kind, owner, finish, NULL, objects[kind]};
    if (object->next) object->next->previous = object;
    return objects[kind] = object;
}

bool object_is(const void *handle, enum kind kind) {
    return tfind(handle, &by_handle, compare) && ((const struct object *)handle)->kind == kind;
}

void object_destroy(void *handle) {
    struct object *object = handle;
    *(object->previous ? &object->previous->next : &objects[object->kind]) = object->next;
    if (object->next) object->next->previous = object->previous;
    tdelete(object, &by_handle, compare);
    if (object->finish) object->finish(object);
    free(object);
}

void objects_destroy_owned(CUcontext owner) {
    for (enum kind kind = 0; kind < CONTEXT; kind++)
        FOR_EACH(struct object, object, kind)
            if (object->owner == owner) object_destroy(object);
}
