/* Whether CUPTI could stand in for the probe: after each launch, its callback loads a module, launches from
 * it, copies and synchronises. */
#include "common.h"

#include <cupti.h>
#include <stdbool.h>

enum {
    ROUNDS = 10000
};

static CUdeviceptr word;
static uint32_t rounds;

static void work_inside(CUstream stream)
{
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    uint32_t seen = 0;
    CHECK(cuModuleLoadData(&module, suite_fatbin));
    CHECK(cuModuleGetFunction(&kernel, module, "suite_after"));
    CHECK(launch_single(kernel, stream, word));
    CHECK(cuMemcpyDtoHAsync(&seen, word, sizeof seen, stream));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuModuleUnload(module));
    rounds++;
    REQUIRE(seen == 2 * rounds, "%u kernels had run in round %u", seen, rounds);
}

static void CUPTIAPI on_launch(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                               const void *data)
{
    (void)unused, (void)domain, (void)id;
    static _Thread_local bool inside;
    const CUpti_CallbackData *call = data;
    if (inside || call->callbackSite != CUPTI_API_EXIT)
        return;
    inside = true;
    work_inside(((const cuLaunchKernel_params *)call->functionParams)->hStream);
    inside = false;
}

int main(void)
{
    CUpti_SubscriberHandle subscriber = NULL;
    CUptiResult result = cuptiSubscribe(&subscriber, on_launch, NULL);
    if (result == CUPTI_SUCCESS)
        result = cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                                     CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
    REQUIRE(result == CUPTI_SUCCESS, "CUPTI refused the subscription with error %d", (int)result);
    CUstream stream = open_device();
    CUfunction kernel = kernel_named("suite_before");
    word = allocate(sizeof(uint32_t));
    CHECK(cuMemsetD8Async(word, 0, sizeof(uint32_t), stream));
    double began = seconds();
    for (int i = 0; i < ROUNDS; i++)
        CHECK(launch_single(kernel, stream, word));
    REQUIRE(rounds == ROUNDS, "the callback ran %u times for %d launches", rounds, ROUNDS);
    print_figure("microseconds", (seconds() - began) * 1e6 / ROUNDS);
    cuptiUnsubscribe(subscriber);
    return 0;
}
