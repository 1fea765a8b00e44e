#include "capture/library/plan.h"

#include "base/frame.h"
#include "base/steps.h"
#include "base/value.h"
#include "capture/library/remote.h"
#include "capture/library/watch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const st_entry *entry_at(const st_session *session, size_t index)
{
    return index < session->plan.entries.count ? &session->plan.entries.items[index] : NULL;
}

static st_map keyed; /* the entries that steptrace_look_up finds */

static uint64_t key_of(uint32_t kind, const char *key)
{
    return st_hash_text(key, kind);
}

/* Those entries follow the points. */
static bool index_keys(st_session *session)
{
    const st_log *plan = &session->plan;
    session->point_count = plan->entries.count;
    for (size_t i = plan->entries.count; i-- > 0;) {
        const st_entry *entry = &plan->entries.items[i];
        if (entry->kind < STEPTRACE_EXCHANGE || entry->kind > STEPTRACE_ALONE)
            break;
        session->point_count = i;
        if (!st_map_set(&keyed, key_of(entry->kind, st_log_text(plan, entry->module)), i))
            return false;
    }
    return true;
}

static const st_entry *point_at(const st_session *session, size_t index)
{
    return index < session->point_count ? entry_at(session, index) : NULL;
}

bool st_plan_load(st_session *session, st_error *error)
{
    const char *path = getenv(ST_ENV_PLAN);
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return st_fail(error, "cannot open the replay's plan (%s)", strerror(errno));
    bool read = st_frames_read(file, 0, &session->plan, error) &&
                (index_keys(session) || st_fail(error, "out of memory"));
    close(file);
    session->last_step = st_environment_count(ST_ENV_LAST_STEP, 0);
    session->may_jump = st_environment_count(ST_ENV_JUMP, 0);
    session->host_events = st_environment_count(ST_ENV_HOST_EVENTS, 0);
    session->trail = st_environment_count(ST_ENV_TRAIL, 0);
    const st_entry *second = point_at(session, 1);
    session->following = !second || second->step == 0;
    return read;
}

/* The next point of this step or a later one. Data loaders may run more or less often than they
 * did, and a snapshot that was missed is of no use, so those are passed over unless sought. */
static size_t next_point(const st_session *session, uint32_t kind)
{
    size_t at = session->cursor;
    for (const st_entry *entry; (entry = point_at(session, at)); at++) {
        if (entry->step > session->step || (entry->step == session->step && entry->kind == kind))
            break;
        bool optional = entry->kind == STEPTRACE_FETCH || entry->kind == STEPTRACE_SNAPSHOT ||
                        entry->kind == STEPTRACE_ORIGIN || kind == STEPTRACE_UPDATE;
        if (entry->step == session->step && !optional)
            break;
    }
    return at;
}

static bool is_due(const st_session *session, const st_entry *entry, uint32_t kind)
{
    if (!entry || entry->kind != kind)
        return false;
    if (session->following || kind == STEPTRACE_ORIGIN)
        return entry->step == session->step;
    return kind == STEPTRACE_SNAPSHOT &&
           (entry->step == session->step || (session->may_jump && session->step >= ST_WARM_UP_STEPS));
}

static const st_entry *find(const st_session *session, uint32_t kind, const char *name)
{
    const st_entry *entry = point_at(session, next_point(session, kind));
    if (session->mode != STEPTRACE_REPLAY || !is_due(session, entry, kind))
        return NULL;
    return !name || strcmp(st_log_text(&session->plan, entry->name), name) == 0 ? entry : NULL;
}

uint32_t st_plan_wishes(const st_session *session, uint32_t wishes)
{
    if (!session->following)
        wishes &= ~(uint32_t)STEPTRACE_WANT_EVENTS;
    if (wishes & STEPTRACE_WANT_EVENTS && session->host_events)
        wishes |= STEPTRACE_WANT_HOST_EVENTS;
    if (wishes & STEPTRACE_WANT_EVENTS && (session->careful || st_watch_is_close()))
        wishes |= STEPTRACE_WANT_LINES;
    if (wishes & STEPTRACE_WANT_EVENTS && session->trail)
        wishes |= STEPTRACE_WANT_TRAIL;
    if (find(session, STEPTRACE_SNAPSHOT, NULL))
        wishes |= STEPTRACE_WANT_SNAPSHOT;
    if (session->step > session->last_step)
        wishes |= STEPTRACE_WANT_EXIT;
    return session->jumped ? wishes | STEPTRACE_JUMPED : wishes;
}

int64_t steptrace_expect(uint32_t kind, const char *name)
{
    ST_LOCKED;
    st_session *session = &st_the_session;
    const st_entry *entry = find(session, kind, name);
    session->expected = entry ? entry->ordinal : -1;
    if (!entry)
        return -1;
    if (kind == STEPTRACE_SNAPSHOT) {
        session->jumped |= entry->step != session->step;
        session->step = entry->step;
        session->following = true;
    }
    session->cursor = st_log_index(&session->plan, entry) + 1;
    return (int64_t)session->cursor - 1;
}

int steptrace_is_next(uint32_t kind, const char *name)
{
    ST_LOCKED;
    return find(&st_the_session, kind, name) != NULL;
}

/* The plan never changes once it is loaded, so the rest need no lock. */

int64_t steptrace_look_up(uint32_t kind, const char *key)
{
    size_t index = st_map_get(&keyed, key_of(kind, key));
    return index == ST_NONE ? -1 : (int64_t)index;
}

uint32_t steptrace_point_flags(int64_t point)
{
    const st_entry *entry = entry_at(&st_the_session, (size_t)point);
    return entry ? entry->flags : 0;
}

static const st_value *value_at(int64_t point, uint32_t index)
{
    const st_entry *entry = entry_at(&st_the_session, (size_t)point);
    return entry && index < entry->value_count ? &st_the_session.plan.values.items[entry->first_value + index]
                                               : NULL;
}

int steptrace_point_value(int64_t point, uint32_t index, struct steptrace_recorded *recorded)
{
    const st_log *plan = &st_the_session.plan;
    const st_value *value = value_at(point, index);
    if (!value || recorded->view.size < sizeof recorded->view)
        return 0;
    recorded->view = (struct steptrace_view){
        .size = sizeof recorded->view,
        .role = value->role,
        .flags = value->flags,
        .item_size = value->item_size,
        .dimensions = value->dimensions,
        .item = value->item,
        .offset = value->offset,
    };
    recorded->name = st_log_text(plan, value->name);
    recorded->dtype = st_log_text(plan, value->dtype);
    recorded->layout = st_value_tensor(plan, value).layout;
    return 1;
}

static bool fits(const st_value *value, const st_tensor *tensor)
{
    if (!value)
        return false;
    st_tensor recorded = st_value_tensor(&st_the_session.plan, value);
    return tensor->item_size == recorded.item_size && st_tensor_same_shape(tensor, &recorded) &&
           st_tensor_same_order(tensor, &recorded);
}

int steptrace_matches(int64_t point, uint32_t index, const struct steptrace_view *view, const int64_t *layout)
{
    const st_value *value = value_at(point, index);
    st_tensor tensor = {view->data, view->item_size, view->dimensions, layout};
    st_summary live;
    int saved_errno = errno;
    bool matches = fits(value, &tensor) && st_summarise_anywhere(&tensor, ST_OPAQUE, view->flags, &live) &&
                   st_digest_equal(live.digest, value->summary.digest);
    errno = saved_errno;
    return matches;
}

typedef struct {
    const st_blob *blob;
    uint64_t done;
    uint32_t flags;
} restoration;

static bool restore_piece(const st_tensor *piece, void *context)
{
    restoration *self = context;
    st_walk walk;
    st_walk_init(&walk, piece);
    bool is_direct = !(self->flags & STEPTRACE_ON_DEVICE) && st_walk_is_dense(&walk);
    char *bytes = is_direct ? piece->data : malloc(walk.size);
    st_error ignored = {0};
    bool restored =
        bytes &&
        st_blob_read_part(&st_the_session.plan, self->blob, self->done, walk.size, bytes, &ignored) &&
        (is_direct || st_scatter_anywhere(piece, self->flags, bytes));
    if (!is_direct)
        free(bytes);
    self->done += walk.size;
    return restored;
}

/* The bytes are read twice, so that they are checked first and yet never held. */
int steptrace_restore(int64_t point, uint32_t index, const struct steptrace_view *view, const int64_t *layout)
{
    const st_log *plan = &st_the_session.plan;
    const st_value *value = value_at(point, index);
    st_tensor tensor = {view->data, view->item_size, view->dimensions, layout};
    if (!fits(value, &tensor) || value->flags & STEPTRACE_WITHHELD)
        return 0;
    const st_blob *blob = st_log_blob(plan, value->summary.digest);
    int saved_errno = errno;
    st_error ignored = {0};
    bool restored = blob && blob->size == st_tensor_size(&tensor) && st_blob_check(plan, blob, &ignored) &&
                    st_tensor_each_piece(&tensor, restore_piece, &(restoration){blob, 0, view->flags});
    if (restored)
        st_watch_forgive(&tensor);
    errno = saved_errno;
    return restored;
}
