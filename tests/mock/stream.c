/* Streams, events and graphs. */
#include "driver.h"

#include <stdlib.h>

struct CUevent_st {
    mock_point point;
    CUgraph capture; /* in which it was last recorded */
};

static CUgraph newest_graph;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static _Thread_local CUgraph thread_capture;

#define ENTER_STREAM(stream, handle) \
    ENTER(NEEDS_CONTEXT); \
    struct CUstream_st *const stream = mock_stream(handle); \
    if (!(stream)) \
    return CUDA_ERROR_INVALID_HANDLE

static bool is_open(CUgraph capture)
{
    return capture && !capture->ended;
}

static CUresult invalidate(CUgraph capture, CUresult error)
{
    capture->invalid = true;
    return error;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    *stream = mock_new_stream(!(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle)
{
    ENTER_STREAM(stream, handle);
    if (stream != handle)
        return CUDA_ERROR_INVALID_HANDLE;
    stream->destroyed = true;
    return CUDA_SUCCESS;
}

/* Queues a wait for nothing, which brings in the stream's implicit dependencies. */
static CUresult mark(CUstream handle)
{
    return mock_submit(handle, mock_new_work((mock_work){.run = NULL}, NULL));
}

CUresult mock_synchronize(CUstream handle, const char *call)
{
    CUstream stream = mock_stream(handle);
    mock_report("block %s\n", call);
    if (stream && stream->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUresult result = stream ? mark(handle) : CUDA_ERROR_INVALID_HANDLE;
    return result ? result : mock_reach(mock_end_of(stream));
}

CUresult cuStreamSynchronize(CUstream handle)
{
    ENTER(NEEDS_CONTEXT);
    return mock_synchronize(handle, "cuStreamSynchronize");
}

CUresult cuStreamQuery(CUstream handle)
{
    ENTER_STREAM(stream, handle);
    mock_report("block cuStreamQuery\n");
    if (stream->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return mock_query(mock_end_of(stream));
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags)
{
    (void)flags;
    ENTER_STREAM(stream, handle);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!is_open(event->capture))
        return mock_submit(handle, mock_new_work((mock_work){.after = event->point}, NULL));
    if (stream == &mock_legacy_stream)
        return invalidate(event->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    stream->capture = event->capture;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    *event = mock_new(sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER(NEEDS_INIT);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle)
{
    ENTER_STREAM(stream, handle);
    CUresult result = event ? mark(handle) : CUDA_ERROR_INVALID_HANDLE;
    if (result == CUDA_SUCCESS)
        *event = (struct CUevent_st){mock_end_of(stream), stream->capture};
    return result;
}

static CUresult begin_event_wait(CUevent event, const char *call)
{
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    mock_report("block %s\n", call);
    return is_open(event->capture) ? invalidate(event->capture, CUDA_ERROR_CAPTURED_EVENT)
                                   : mock_unsafe_call();
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER(NEEDS_INIT);
    CUresult result = begin_event_wait(event, "cuEventSynchronize");
    return result ? result : mock_reach(event->point);
}

CUresult cuEventQuery(CUevent event)
{
    ENTER(NEEDS_INIT);
    CUresult result = begin_event_wait(event, "cuEventQuery");
    return result ? result : mock_query(event->point);
}

CUresult mock_unsafe_call(void)
{
    for (CUgraph graph = newest_graph; graph; graph = graph->older) {
        if (graph->ended || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
            thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
            continue;
        if (graph == thread_capture ||
            (graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
            return invalidate(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER(NEEDS_INIT);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    ENTER_STREAM(stream, handle);
    if (!stream->capture)
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else
        *status =
            stream->capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    ENTER_STREAM(stream, handle);
    if (stream == &mock_legacy_stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    CUgraph graph = mock_new(sizeof *graph);
    *graph = (struct CUgraph_st){.origin = stream, .mode = mode, .older = newest_graph};
    stream->capture = thread_capture = newest_graph = graph;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *result)
{
    ENTER_STREAM(stream, handle);
    CUgraph graph = stream->capture;
    if (!graph || graph->origin != stream)
        return CUDA_ERROR_ILLEGAL_STATE;
    for (CUstream member = &mock_legacy_stream; member; member = member->next)
        if (member->capture == graph)
            member->capture = NULL;
    graph->ended = true;
    *result = graph->invalid ? NULL : graph;
    return graph->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

/* A finished graph never changes, so it serves as its own executable. */
CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    *executable = (CUgraphExec)graph;
    return graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER(NEEDS_INIT);
    return graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    return cuGraphDestroy((CUgraph)executable);
}

/* The nodes run in the order of their capture. */
CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle)
{
    ENTER_STREAM(stream, handle);
    if (!executable)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = CUDA_SUCCESS;
    for (const mock_work *node = ((CUgraph)executable)->queue.first; node && !result; node = node->next)
        result = mock_submit(handle, mock_new_work(*node, node->payload));
    return result ? result : mock_after_launch(stream);
}
