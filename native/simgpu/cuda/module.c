/* Modules and libraries, which take memory that no allocation call shows.
 * Any image loads, and has a kernel of any name. */
#include <unistd.h>

#include "driver.h"

struct CUmod_st {
    struct object object;
    uint64_t charged;
    CUlibrary library;
};

static void finish_module(void *object) {
    CUmodule module = object;
    refund(module->object.owner->gpu, module->charged);
}

static CUresult load(CUmodule *module, CUcontext context, CUlibrary library) {
    uint64_t bytes = state->module_bytes;
    TRY(charge(context->gpu, bytes));
    *module = object_create(sizeof **module, MODULE, context, finish_module);
    (*module)->charged = bytes;
    (*module)->library = library;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER_CONTEXT(context);
    VALID(module && image);
    return load(module, context, NULL);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    REQUIRE(!path || access(path, R_OK) == 0, CUDA_ERROR_FILE_NOT_FOUND);
    return cuModuleLoadData(module, path);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, UNUSED unsigned count,
                            UNUSED CUjit_option *options, UNUSED void **values) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER();
    REQUIRE(object_is(module, MODULE), CUDA_ERROR_INVALID_HANDLE);
    object_destroy(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    REQUIRE(object_is(module, MODULE), CUDA_ERROR_INVALID_HANDLE);
    VALID(function && name);
    *function = kernel_named(name, module);
    return CUDA_SUCCESS;
}

/* Libraries load eagerly: into every context that exists, and each that is made later. */
CUresult libraries_load_into(CUcontext context) {
    CUmodule module;
    FOR_EACH(struct object, library, LIBRARY) TRY(load(&module, context, (CUlibrary)library));
    return CUDA_SUCCESS;
}

static void finish_library(void *library) {
    FOR_EACH(struct CUmod_st, module, MODULE)
        if (module->library == library) object_destroy(module);
}

CUresult cuLibraryLoadData(CUlibrary *handle, const void *image, UNUSED CUjit_option *jit_options,
                           UNUSED void **jit_values, UNUSED unsigned jit_count,
                           UNUSED CUlibraryOption *options, UNUSED void **values,
                           UNUSED unsigned count) {
    ENTER();
    VALID(handle && image);
    CUlibrary library = object_create(sizeof(struct object), LIBRARY, NULL, finish_library);
    CUmodule module;
    CUresult result = CUDA_SUCCESS;
    FOR_EACH(struct CUctx_st, context, CONTEXT)
        if (context->active && result == CUDA_SUCCESS) result = load(&module, context, library);
    if (result == CUDA_SUCCESS) *handle = library;
    else object_destroy(library);
    return result;
}

CUresult cuLibraryUnload(CUlibrary library) {
    ENTER();
    VALID(object_is(library, LIBRARY));
    object_destroy(library);
    return CUDA_SUCCESS;
}
