/* A launch may be given a CUfunction or a CUkernel. Each must answer its own family of queries, and the
 * other family must refuse it or agree, and leave it usable. */
#include "common.h"

#include <stdbool.h>
#include <string.h>

static const char kernel_name[] = "suite_before";

static CUresult name_of(void *handle, bool as_kernel, const char **name)
{
    return as_kernel ? cuKernelGetName(name, handle) : cuFuncGetName(name, handle);
}

static CUresult parameter_of(void *handle, bool as_kernel, size_t index, size_t *offset, size_t *size)
{
    return as_kernel ? cuKernelGetParamInfo(handle, index, offset, size)
                     : cuFuncGetParamInfo(handle, index, offset, size);
}

/* Returns how many of the two queries were answered. A wrong answer is a failure. */
static int ask(void *handle, bool as_kernel)
{
    const char *family = as_kernel ? "cuKernel" : "cuFunc";
    const char *name = NULL;
    size_t offset = 1;
    size_t size = 0;
    bool named = name_of(handle, as_kernel, &name) == CUDA_SUCCESS;
    REQUIRE(!named || (name && strcmp(name, kernel_name) == 0), "%sGetName gave a wrong name", family);
    bool laid_out = parameter_of(handle, as_kernel, 0, &offset, &size) == CUDA_SUCCESS;
    REQUIRE(!laid_out || (offset == 0 && size == sizeof(CUdeviceptr)), "%sGetParamInfo was wrong", family);
    REQUIRE(parameter_of(handle, as_kernel, 1, &offset, &size) != CUDA_SUCCESS,
            "%sGetParamInfo did not fail past the last parameter", family);
    return named + laid_out;
}

int main(void)
{
    CUstream stream = open_device();
    CUlibrary library = NULL;
    CUkernel kernel = NULL;
    CHECK(cuLibraryLoadData(&library, suite_fatbin, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&kernel, library, kernel_name));
    void *handles[] = {kernel_named(kernel_name), kernel};
    CUdeviceptr word = allocate(sizeof(uint32_t));
    CHECK(cuMemsetD8Async(word, 0, sizeof(uint32_t), stream));
    int crossed = 0;
    for (int is_kernel = 0; is_kernel < 2; is_kernel++) {
        crossed += ask(handles[is_kernel], !is_kernel);
        REQUIRE(ask(handles[is_kernel], is_kernel) == 2, "handle %d was refused by its own family",
                is_kernel);
        CHECK(launch_single(handles[is_kernel], stream, word));
    }
    uint32_t launches = 0;
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemcpyDtoH(&launches, word, sizeof launches));
    REQUIRE(launches == 2, "%u of 2 launches ran", launches);
    print_figure("crossed", crossed);
    return 0;
}
