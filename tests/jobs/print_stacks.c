/* Prints what the analysis is told of each rank's stacks, a field to a line. */
#include "bisect/stacks.h"

#include <inttypes.h>
#include <stdio.h>

static void print_list(int64_t rank, const char *field, const st_strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        printf("%" PRId64 " %s %s\n", rank, field, list->items[i]);
}

static void print_rank(int64_t rank, const st_stacks *stacks)
{
    const st_source *source = &stacks->source;
    printf("%" PRId64 " ended_at %" PRId64 "\n", rank, stacks->ended_at);
    printf("%" PRId64 " taken_at %" PRId64 "\n", rank, stacks->taken_at);
    printf("%" PRId64 " in_loader %d\n", rank, stacks->in_loader);
    if (source->file)
        printf("%" PRId64 " source %s:%d %s\n", rank, source->file, source->line, source->code);
    print_list(rank, "python", &stacks->python);
    print_list(rank, "native", &stacks->native);
    print_list(rank, "notes", &stacks->notes);
}

int main(int count, char **words)
{
    st_trace trace;
    st_error error = {0};
    bool read = st_trace_open(&trace, words[count - 1], &error);
    for (size_t i = 0; read && i < trace.ranks.count; i++) {
        st_stacks stacks;
        read = st_stacks_read(&stacks, &trace, &trace.ranks.items[i], &error);
        print_rank(trace.ranks.items[i].number, &stacks);
        st_stacks_free(&stacks);
    }
    st_trace_close(&trace);
    fputs(error.text, stderr);
    return !read;
}
