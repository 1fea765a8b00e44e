/* The API for native trainers, on top of the one for adapters. */
#include "steptrace_trainer.h"

#include "base/files.h"
#include "capture/library/callers.h"
#include "capture/library/entry.h"
#include "capture/library/probe.h"
#include "capture/library/pulse.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROLE(role) (1U << STEPTRACE_##role)

enum {
    PER_STEP =
        ROLE(RNG) | ROLE(VARIABLE) | ROLE(HYPERPARAMETER) | ROLE(SCHEDULER) | ROLE(SCALER) | ROLE(MODE),
    STATE = ROLE(WEIGHT) | ROLE(BUFFER) | ROLE(MOMENT) | (PER_STEP & ~ROLE(VARIABLE)),
    SNAPSHOT = STATE | PER_STEP | ROLE(GRADIENT),
    KNOWN_ROLES = SNAPSHOT | ROLE(INPUT) | ROLE(LOSS) | ROLE(SCRATCH),
};

typedef struct {
    char *name, *dtype;
    struct steptrace_view view;
    int64_t layout[2];
    struct steptrace_site site;
} buffer;

static st_session *const session = &st_the_session;
static ST_ARRAY(buffer) buffers;

static void at_exit(void)
{
    steptrace_commit(steptrace_begin(&(struct steptrace_site){.size = sizeof(struct steptrace_site),
                                                              .kind = STEPTRACE_EXIT}),
                     0, NULL);
}

static int attach(void)
{
    st_path program = "";
    st_path directory = ".";
    st_strings words = {0};
    FILE *file = fopen("/proc/self/cmdline", "re");
    char *word = NULL;
    for (size_t capacity = 0; file && getdelim(&word, &capacity, '\0', file) > 0 && ST_RESERVE(words, 2);) {
        bool is_program = words.count == 0 && realpath("/proc/self/exe", program);
        words.items[words.count++] = strdup(is_program ? program : word);
        words.items[words.count] = NULL;
    }
    int mode = words.count && getcwd(directory, sizeof directory)
                   ? steptrace_attach((const char *const *)words.items, directory)
                   : STEPTRACE_OFF;
    st_strings_free(&words);
    free(word);
    if (file)
        fclose(file);
    return mode;
}

int steptrace_init(void)
{
    int saved_errno = errno;
    if (session->mode == STEPTRACE_OFF && steptrace_mode() != STEPTRACE_OFF && attach() != STEPTRACE_OFF) {
        session->is_native = true;
        steptrace_expect(STEPTRACE_ORIGIN, "");
        struct steptrace_site origin = {.size = sizeof origin, .kind = STEPTRACE_ORIGIN};
        steptrace_commit(steptrace_begin(&origin), 0, NULL);
        st_pulse_catch_crashes();
        atexit(at_exit);
    }
    errno = saved_errno;
    return session->mode;
}

static size_t item_size_of(const char *dtype)
{
    if (!dtype)
        return 1;
    st_number number = st_number_of(dtype);
    return number == ST_OPAQUE ? 0 : st_number_size(number) * (strncmp(dtype, "complex", 7) == 0 ? 2 : 1);
}

static const char *find_fault(const struct steptrace_buffer *given)
{
    if (!given->name || !*given->name)
        return "it has no name";
    if (given->count == 0)
        return NULL;
    if (given->role > STEPTRACE_LOSS || !(KNOWN_ROLES & 1U << given->role))
        return "its role is not one of a buffer's";
    if (item_size_of(given->dtype) == 0)
        return "its dtype is unknown";
    if (!given->data || given->count > INT64_MAX / 16)
        return "its address or count is impossible";
    uintptr_t first = (uintptr_t)given->data;
    uintptr_t last = first + given->count * item_size_of(given->dtype) - 1;
    bool is_there = !(given->flags & STEPTRACE_ON_DEVICE) ||
                    (st_device_find_allocation(first, &(uintptr_t){0}, &(size_t){0}) &&
                     st_device_find_allocation(last, &(uintptr_t){0}, &(size_t){0}));
    return is_there ? NULL : "it is not all in device memory, or steptrace was built without CUDA";
}

static void remove_buffer(const char *name)
{
    for (size_t i = 0; i < buffers.count; i++) {
        buffer *old = &buffers.items[i];
        if (strcmp(old->name, name) != 0)
            continue;
        st_region region;
        if (st_regions_find((uintptr_t)old->view.data, &region) && region.storage == old->view.storage)
            st_regions_forget(region.start, region.end);
        free(old->name);
        free(old->dtype);
        memmove(old, old + 1, (--buffers.count - i) * sizeof *old);
        return;
    }
}

static bool add_buffer(const struct steptrace_buffer *given)
{
    buffer added = {.layout = {(int64_t)given->count, 1}, .site = {.size = sizeof added.site}};
    st_region region = {.start = (uintptr_t)given->data,
                        .source = ST_REGISTERED,
                        .on_device = given->flags & STEPTRACE_ON_DEVICE,
                        .item_size = (uint32_t)item_size_of(given->dtype)};
    region.end = region.used = region.start + given->count * region.item_size;
    snprintf(region.name, sizeof region.name, "%s", given->name);
    snprintf(region.dtype, sizeof region.dtype, "%s", given->dtype ? given->dtype : "bytes");
    added.view = (struct steptrace_view){
        .size = sizeof added.view,
        .role = given->role,
        .flags = (given->flags & (STEPTRACE_ON_DEVICE | STEPTRACE_REPLICATED)) |
                 (given->role == STEPTRACE_INPUT ? STEPTRACE_BATCH : STEPTRACE_LONG_LIVED),
        .item_size = region.item_size,
        .dimensions = 1,
        .item = -1,
        .data = given->data,
        .storage = st_regions_add(region),
    };
    st_place_at(&added.site, given->file, given->line);
    added.name = strdup(given->name);
    added.dtype = strdup(region.dtype);
    if (added.name && added.dtype && ST_PUSH(buffers, added))
        return true;
    free(added.name);
    free(added.dtype);
    return false;
}

int steptrace_register(const struct steptrace_buffer *given)
{
    if (session->mode == STEPTRACE_OFF)
        return 1;
    int saved_errno = errno;
    bool is_whole = given && given->size >= sizeof *given;
    const char *fault = is_whole ? find_fault(given) : "its size field is not set";
    if (!fault)
        remove_buffer(given->name);
    if (!fault && given->count && !add_buffer(given))
        fault = "out of memory";
    if (fault) {
        char reason[512];
        snprintf(reason, sizeof reason, "cannot register the buffer \"%.200s\": %s",
                 is_whole && given->name ? given->name : "", fault);
        steptrace_stop(reason);
    }
    errno = saved_errno;
    return !fault;
}

static void restore(int64_t point, struct steptrace_entry *entry)
{
    struct steptrace_recorded recorded = {.view.size = sizeof recorded.view};
    for (uint32_t index = 0; steptrace_point_value(point, index, &recorded); index++) {
        for (const buffer *each = buffers.items; each < buffers.items + buffers.count; each++) {
            if (strcmp(each->name, recorded.name) != 0 ||
                steptrace_matches(point, index, &each->view, each->layout) ||
                !steptrace_restore(point, index, &each->view, each->layout) || !entry)
                continue;
            struct steptrace_view note = {
                .size = sizeof note, .role = STEPTRACE_RESYNCED, .item_size = 1, .dimensions = 1, .item = -1};
            if (st_entry_row(entry)->kind != STEPTRACE_SNAPSHOT)
                st_entry_add(entry, each->name, "text", &note, (int64_t[]){0, 1});
        }
    }
}

static void log_point(struct steptrace_site site, uint32_t kind, uint32_t roles)
{
    bool is_result = kind == STEPTRACE_BACKWARD || kind == STEPTRACE_UPDATE;
    int64_t point = steptrace_expect(kind, "");
    if (kind == STEPTRACE_SNAPSHOT && session->mode == STEPTRACE_REPLAY && point < 0)
        return;
    site.kind = kind;
    struct steptrace_entry *entry = steptrace_begin(&site);
    if (!is_result)
        restore(point, entry);
    for (size_t i = 0; i < buffers.count; i++) {
        const buffer *each = &buffers.items[i];
        struct steptrace_view view = each->view;
        view.flags |= is_result ? 0 : STEPTRACE_STORE;
        if (roles & 1U << view.role)
            st_entry_add(entry, each->name, each->dtype, &view, each->layout);
    }
    steptrace_commit(entry, 0, NULL);
}

/* What the last step left in a scratch buffer counts as unwritten. */
static void renew_scratch(const buffer *each, void *stream)
{
    struct steptrace_site site = each->site;
    site.kind = STEPTRACE_COPY;
    site.name = "scratch";
    site.stream = stream;
    struct steptrace_entry *entry = steptrace_begin(&site);
    struct steptrace_view view = each->view;
    view.role = STEPTRACE_WRITE;
    size_t size = (size_t)each->layout[0] * view.item_size;
    if (steptrace_fill() >= 0 && view.flags & STEPTRACE_ON_DEVICE)
        st_device_fill(view.data, steptrace_fill(), size, stream);
    else if (steptrace_fill() >= 0)
        memset(view.data, steptrace_fill(), size);
    st_entry_add(entry, each->name, each->dtype, &view, each->layout);
    steptrace_commit(entry, STEPTRACE_UNWRITTEN, NULL);
}

static void begin_step(struct steptrace_site site)
{
    if (steptrace_wanted() & STEPTRACE_WANT_SNAPSHOT)
        log_point(site, STEPTRACE_SNAPSHOT, SNAPSHOT);
    log_point(site, STEPTRACE_TOP, PER_STEP);
    for (size_t i = 0; i < buffers.count && steptrace_wanted() & STEPTRACE_WANT_EVENTS; i++)
        if (buffers.items[i].view.role == STEPTRACE_SCRATCH)
            renew_scratch(&buffers.items[i], site.stream);
}

static void end_step(struct steptrace_site site)
{
    site.phase = STEPTRACE_PHASE_UPDATE;
    log_point(site, STEPTRACE_UPDATE, STATE);
    session->micro_batch = 0;
    if (steptrace_wanted() & STEPTRACE_WANT_EXIT) {
        fflush(NULL);
        _exit(0);
    }
}

void steptrace_mark(uint32_t mark, void *stream, const char *file, int line)
{
    static const uint32_t phases[] = {STEPTRACE_PHASE_DATA, STEPTRACE_PHASE_FORWARD, STEPTRACE_PHASE_BACKWARD,
                                      STEPTRACE_PHASE_UPDATE, STEPTRACE_PHASE_DATA};
    if (session->mode == STEPTRACE_OFF || mark < STEPTRACE_STEP_BEGINS || mark > STEPTRACE_STEP_ENDS)
        return;
    int saved_errno = errno;
    session->micro_batch += mark == STEPTRACE_INPUTS_READY && session->phase == STEPTRACE_PHASE_BACKWARD;
    struct steptrace_site site = {.size = sizeof site, .micro_batch = session->micro_batch, .stream = stream};
    st_place_at(&site, file, line);
    if (mark == STEPTRACE_STEP_BEGINS)
        begin_step(site);
    else if (mark == STEPTRACE_INPUTS_READY)
        log_point(site, STEPTRACE_CALL, ROLE(INPUT) | ROLE(RNG));
    else if (mark == STEPTRACE_LOSS_READY)
        log_point(site, STEPTRACE_BACKWARD, ROLE(LOSS));
    else if (mark == STEPTRACE_UPDATE_BEGINS)
        steptrace_await_snapshot(stream);
    else
        end_step(site);
    session->phase = phases[mark - STEPTRACE_STEP_BEGINS];
    errno = saved_errno;
}

void steptrace_kernel_begin(const char *name, const void *const *pointers, size_t count, const char *file,
                            int line)
{
    if (!(steptrace_wanted() & STEPTRACE_WANT_EVENTS))
        return;
    int saved_errno = errno;
    struct steptrace_site site = {.size = sizeof site,
                                  .kind = STEPTRACE_KERNEL,
                                  .name = name,
                                  .phase = session->phase,
                                  .micro_batch = session->micro_batch};
    st_place_at(&site, file, line);
    struct steptrace_entry *entry = steptrace_begin(&site);
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        char label[32];
        snprintf(label, sizeof label, "argument %zu", i);
        any |= steptrace_private_scan(entry, label, (uintptr_t)pointers[i]);
    }
    if (entry && !any)
        st_entry_row(entry)->flags |= STEPTRACE_UNOBSERVED;
    steptrace_start(entry);
    errno = saved_errno;
}

void steptrace_kernel_end(const char *error)
{
    steptrace_commit(st_entry_innermost(), error ? STEPTRACE_FAILED : 0, error);
}
