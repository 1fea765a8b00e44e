#include "bisect/course.h"

#include "base/value.h"
#include "bisect/align.h"
#include "bisect/history.h"

#include <math.h>
#include <stdlib.h>

/* Norms of float32 tensors that differ by rounding alone are about this far apart. */
static const double quietest = 1e-7;
static const double beyond_rounding = 1e-3;
static const double leap = 10;

typedef struct {
    ST_ARRAY(double) distances; /* of this step */
    ST_ARRAY(double) records;   /* each tensor's largest so far */
    st_map index;               /* into those */
    st_map agreed;              /* the settings and generators that were equal when last seen */
    st_stage stage;
    double last_level;
    st_host_cause suspect; /* of this step or the one before */
    const st_map *unwritten;
} follower;

static void take_distance(follower *self, const st_log *log, const st_value *value, double distance)
{
    uint64_t key = st_value_key(log, value);
    if (st_map_get(&self->index, key) == ST_NONE) {
        st_need(st_map_set(&self->index, key, self->records.count));
        ST_ADD(self->records, 0);
    }
    ST_GIVEN(self->records.items);
    double *record = &self->records.items[st_map_get(&self->index, key)];
    self->stage.jump = fmax(self->stage.jump, distance / fmax(*record, fmax(self->last_level, quietest)));
    *record = fmax(*record, distance);
    ST_ADD(self->distances, distance);
}

static bool is_beyond_rounding(follower *self, const st_log *log, const st_entry *point,
                               const st_value *value, const st_value *other, bool same)
{
    if (value->role == STEPTRACE_INPUT ||
        (point->kind == STEPTRACE_SNAPSHOT && st_role_is_state_tensor(value->role)))
        return !same && !st_value_is_text(log, value) &&
               (!st_number_is_float(st_value_number(log, value)) ||
                st_value_distance(value, other) > beyond_rounding);
    /* Other generators may serve only a logger, and one that nobody seeded differs from the start. */
    bool is_torchs = value->role == STEPTRACE_RNG && strncmp(st_log_text(log, value->name), "torch", 5) == 0;
    if (!is_torchs && value->role != STEPTRACE_HYPERPARAMETER && value->role != STEPTRACE_MODE)
        return false;
    size_t agreed = st_map_get(&self->agreed, st_value_key(log, value));
    st_need(st_map_set(&self->agreed, st_value_key(log, value), same));
    return !same && (agreed == true || (agreed == ST_NONE && !is_torchs));
}

static void compare_point(follower *self, const st_log *good, const st_log *bad, const st_entry *point)
{
    const st_entry *twin = st_twin_point(bad, point, good);
    for (size_t i = 0; twin && i < point->value_count; i++) {
        const st_value *value = &bad->values.items[point->first_value + i];
        const st_value *other = st_value_twin(good, twin, bad, value, i);
        if (!other || st_value_starts_unwritten(self->unwritten, bad, value))
            continue;
        bool is_result = point->kind == STEPTRACE_BACKWARD || point->kind == STEPTRACE_UPDATE;
        /* Step counters and frozen tensors would pull the level down. */
        bool same = st_value_same(good, other, bad, value);
        if (is_result && st_value_is_material(bad, point, value) && (!same || value->role == STEPTRACE_LOSS))
            take_distance(self, bad, value, fmin(1, st_value_distance(other, value)));
        if (is_beyond_rounding(self, bad, point, value, other, same) && !self->suspect.name)
            self->suspect = (st_host_cause){{point->step, point->ordinal},
                                            0,
                                            value->role,
                                            st_format("%s", st_log_text(bad, value->name))};
    }
}

static st_stage compare_step(follower *self, const st_log *good, const st_log *bad, int64_t step)
{
    self->last_level = self->stage.level;
    self->stage = (st_stage){0};
    self->distances.count = 0;
    ST_EACH_ENTRY (entry, bad)
        if (st_entry_is_point(entry) && entry->step == step && !(entry->flags & STEPTRACE_WARM_UP))
            compare_point(self, good, bad, entry);
    if (self->distances.count) {
        qsort(self->distances.items, self->distances.count, sizeof(double), st_compare_doubles);
        self->stage.level = self->distances.items[self->distances.count * 3 / 4];
    }
    return self->stage;
}

static void follower_free(follower *self)
{
    free(self->distances.items);
    free(self->records.items);
    free(self->suspect.name);
    st_map_free(&self->index);
    st_map_free(&self->agreed);
}

static void weigh_suspect(follower *self, st_course *course, int64_t step, int64_t rank)
{
    st_host_cause *suspect = &self->suspect;
    bool leaps = self->stage.level > leap * fmax(self->last_level, leap * quietest);
    if (suspect->name && leaps && (!course->cause.name || suspect->place.step < course->cause.place.step)) {
        free(course->cause.name);
        course->cause = *suspect;
        course->cause.rank = rank;
        suspect->name = NULL;
    } else if (suspect->place.step < step) {
        free(suspect->name);
        suspect->name = NULL;
    }
}

static bool follow_rank(st_course *course, st_trace *good, st_trace *bad, int64_t rank, st_error *error)
{
    follower self = {.unwritten = &bad->unwritten};
    st_pair runs;
    st_pair_open(&runs, good, bad, rank);
    for (size_t step = 0;
         st_pair_next(&runs, error) && st_find_entry(&runs.good.log, (int64_t)step, STEPTRACE_UPDATE) &&
         st_find_entry(&runs.bad.log, (int64_t)step, STEPTRACE_UPDATE);
         step++) {
        st_stage stage = compare_step(&self, &runs.good.log, &runs.bad.log, (int64_t)step);
        weigh_suspect(&self, course, (int64_t)step, rank);
        if (step == course->steps.count)
            ST_ADD(course->steps, stage);
        st_stage *worst = &course->steps.items[step];
        *worst = (st_stage){fmax(worst->level, stage.level), fmax(worst->jump, stage.jump)};
    }
    follower_free(&self);
    return st_pair_close(&runs);
}

bool st_course_read(st_course *course, st_trace *good, st_trace *bad, st_error *error)
{
    *course = (st_course){0};
    for (size_t i = 0; i < bad->ranks.count; i++)
        if (!follow_rank(course, good, bad, bad->ranks.items[i].number, error))
            return false;
    return true;
}

void st_course_free(st_course *course)
{
    free(course->steps.items);
    free(course->cause.name);
}

double st_level_in_step(const st_log *good, const st_log *bad, int64_t step)
{
    follower self = {0};
    double level = compare_step(&self, good, bad, step).level;
    follower_free(&self);
    return level;
}
