/* Queues work on streams, and runs as little of it as a caller needs. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

/* A wait for another process is short, unless it is a hang. */
enum {
    SHORT_NAPS = 200,
    SHORT_NAP_MICROSECONDS = 1000,
    LONG_NAP_MICROSECONDS = 20000,
};

static bool runs_again;
static unsigned naps; /* since any work finished */
struct CUstream_st mock_legacy_stream;
static CUstream newest_stream = &mock_legacy_stream;

CUstream mock_new_stream(bool blocking)
{
    CUstream stream = mock_new(sizeof *stream);
    stream->number = newest_stream->number + 1;
    stream->blocking = blocking;
    newest_stream->next = stream;
    newest_stream = stream;
    return stream;
}

CUstream mock_stream(CUstream handle)
{
    static _Thread_local CUstream own;
    if (!handle || handle == CU_STREAM_LEGACY)
        return &mock_legacy_stream;
    if (handle == CU_STREAM_PER_THREAD) {
        if (!own)
            own = mock_new_stream(true);
        return own;
    }
    for (CUstream stream = &mock_legacy_stream; stream; stream = stream->next)
        if (stream == handle && !stream->destroyed)
            return stream;
    return NULL;
}

mock_work *mock_new_work(mock_work fields, const void *payload)
{
    mock_work *work = mock_new(sizeof *work + fields.payload_size);
    *work = fields;
    work->next = NULL;
    if (payload)
        memcpy(work->payload, payload, fields.payload_size);
    return work;
}

static void append(mock_queue *queue, mock_work *work)
{
    *(queue->first ? &queue->last->next : &queue->first) = work;
    queue->last = work;
}

static void push(CUstream stream, mock_work *work)
{
    append(&stream->queue, work);
    stream->queued++;
    stream->kernels += work->kernel != NULL;
}

static void pop(CUstream stream)
{
    mock_work *work = stream->queue.first;
    stream->queue.first = work->next;
    stream->done++;
    stream->kernels -= work->kernel != NULL;
    free(work);
}

/* The legacy stream and the blocking streams wait for each other. */
static CUresult add_implicit_waits(CUstream stream)
{
    CUstream legacy = &mock_legacy_stream;
    for (CUstream other = legacy; other; other = other->next) {
        if (!(stream == legacy && other->blocking) && !(other == legacy && stream->blocking))
            continue;
        if (other->capture) {
            other->capture->invalid = true;
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        }
        if (other->queue.first)
            push(stream, mock_new_work((mock_work){.after = mock_end_of(other)}, NULL));
    }
    return CUDA_SUCCESS;
}

static CUresult admit(CUstream stream)
{
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture)
        return stream->capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    return add_implicit_waits(stream);
}

CUresult mock_submit(CUstream handle, mock_work *work)
{
    CUstream stream = mock_stream(handle);
    CUresult result = admit(stream);
    if (result)
        free(work);
    else if (stream->capture)
        append(&stream->capture->queue, work);
    else
        push(stream, work);
    return result;
}

static bool is_reached(mock_point point)
{
    return !point.stream || point.stream->done >= point.ticket;
}

static void drop_everything(void)
{
    for (CUstream stream = &mock_legacy_stream; stream; stream = stream->next)
        while (stream->queue.first)
            pop(stream);
}

void mock_run_again(void)
{
    runs_again = true;
}

/* Finishes a stream's oldest work, or else the work that it waits for. False if that has to run again. */
static bool try_to_advance(CUstream stream)
{
    if (mock_await_device())
        return true;
    while (!is_reached(stream->queue.first->after))
        stream = stream->queue.first->after.stream;
    const mock_work *work = stream->queue.first;
    runs_again = false;
    if (work->run) {
        mock_occupy_device();
        CUresult result = mock_run_guarded(work);
        mock_release_device();
        mock_sticky_error = result;
    }
    if (runs_again)
        return false;
    naps = 0;
    pop(stream);
    if (mock_sticky_error)
        drop_everything();
    return true;
}

static bool run_what_can(void)
{
    bool any = false;
    for (CUstream stream = &mock_legacy_stream; stream; stream = stream->next)
        while (stream->queue.first && try_to_advance(stream))
            any = true;
    return any;
}

static void advance(CUstream stream)
{
    if (!try_to_advance(stream) && !run_what_can())
        mock_nap(naps++ < SHORT_NAPS ? SHORT_NAP_MICROSECONDS : LONG_NAP_MICROSECONDS);
}

CUresult mock_query(mock_point point)
{
    run_what_can();
    return mock_sticky_error || is_reached(point) ? mock_sticky_error : CUDA_ERROR_NOT_READY;
}

CUresult mock_reach(mock_point point)
{
    while (!is_reached(point))
        advance(point.stream);
    return mock_sticky_error;
}

CUresult mock_after_launch(CUstream stream)
{
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING"), *depth = getenv("MOCK_CUDA_DEPTH");
    if (stream->capture)
        return CUDA_SUCCESS;
    if ((blocking && strcmp(blocking, "1") == 0) ||
        (stream == &mock_legacy_stream && getenv("MOCK_CUDA_EAGER_LEGACY")))
        return mock_reach(mock_end_of(stream));
    while (depth && (unsigned long)stream->kernels > strtoul(depth, NULL, 10))
        advance(stream);
    return mock_sticky_error;
}

/* Older streams go first, so a consumer there that does not wait for a newer stream loses its race. */
CUresult mock_run_everything(void)
{
    for (CUstream stream = &mock_legacy_stream; stream; stream = stream->next)
        mock_reach(mock_end_of(stream));
    return mock_sticky_error;
}
