#include "bisect/curves.h"

#include "base/progress.h"
#include "base/value.h"
#include "bisect/evidence.h"
#include "bisect/saved.h"
#include "store/damage.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_BINS = 480,
    MOST_CELLS = 30000,
    MOST_ROWS = 128,
    STEPS_BEFORE_FOCUS = 120,
    STEPS_IN_CLOSE_UP = 160,
    DOUBLES_IN_COLUMN = sizeof(st_column) / sizeof(double)
};

static const char *const view_names[] = {"whole run", "close-up"};

/* The rank that is being read. */
typedef struct {
    st_curves *curves;
    st_focus focus;
    size_t position;
    bool is_focused;
    int64_t step_began; /* 0 in the first step, which holds the start-up */
} scan;

static int64_t divide_up(int64_t number, int64_t by)
{
    return number / by + (number % by > 0);
}

static st_view make_view(int64_t first, int64_t steps, size_t ranks)
{
    int64_t width = divide_up(steps, MOST_BINS);
    int64_t count = divide_up(steps, width);
    int64_t most_rows = MOST_CELLS / count < MOST_ROWS ? MOST_CELLS / count : MOST_ROWS;
    st_view view = {.curve = {{first, width, count}, st_allocate((size_t)count, sizeof(st_column))}};
    for (view.ranks_per_row = 1; view.ranks_per_row * (size_t)most_rows < ranks;)
        view.ranks_per_row *= 2; /* so that rows end where nodes do */
    view.rows = (size_t)divide_up((int64_t)ranks, (int64_t)view.ranks_per_row);
    view.cells = st_allocate(view.rows * (size_t)count, sizeof *view.cells);
    for (size_t i = 0; i < view.rows * (size_t)count; i++)
        view.cells[i] = (st_cell){-INFINITY, -INFINITY, -INFINITY, 0};
    return view;
}

double st_gradient_norm(const st_log *log, const st_entry *gradients)
{
    double norm = 0;
    ST_EACH_VALUE (value, log, gradients)
        norm = st_non_finite(&value->summary) ? NAN : hypot(norm, value->summary.norm);
    return isfinite(norm) ? norm : NAN;
}

double st_loss_number(const st_log *log, const st_value *loss)
{
    st_tensor tensor = st_value_tensor(log, loss);
    bool is_scalar = loss->flags & STEPTRACE_SAMPLED && st_tensor_count(&tensor) == 1;
    return st_non_finite(&loss->summary) ? NAN : is_scalar ? loss->sample : loss->summary.norm;
}

/* False if the number is not finite. */
static bool tally(st_tally_of_numbers *numbers, double *largest, double number)
{
    numbers->non_finite += !isfinite(number);
    if (!isfinite(number))
        return false;
    numbers->low = numbers->count ? fmin(numbers->low, number) : number;
    numbers->high = numbers->count ? fmax(numbers->high, number) : number;
    numbers->sum += number;
    numbers->count++;
    *largest = fmax(*largest, number);
    return true;
}

static void add_to_view(st_view *view, const scan *self, const st_log *log, const st_entry *entry)
{
    st_bins bins = view->curve.bins;
    int64_t bin = bins.count && entry->step >= bins.first ? (entry->step - bins.first) / bins.width : -1;
    if (bin < 0 || bin >= bins.count)
        return;
    st_column *column = &view->curve.columns[bin];
    st_cell *cell = &view->cells[self->position / view->ranks_per_row * (size_t)bins.count + (size_t)bin];
    if (entry->kind == STEPTRACE_BACKWARD)
        ST_EACH_VALUE (value, log, entry)
            if (value->role == STEPTRACE_LOSS &&
                !tally(&column->loss, &cell->loss, st_loss_number(log, value)))
                cell->marks |= ST_CELL_BAD_LOSS;
    if (entry->kind == STEPTRACE_GRADIENTS &&
        !tally(&column->norm, &cell->norm, st_gradient_norm(log, entry)))
        cell->marks |= ST_CELL_BAD_NORM;
    if (entry->kind == STEPTRACE_UPDATE && self->step_began)
        cell->seconds = fmax(cell->seconds, (double)(entry->time - self->step_began) / ST_SECOND);
    cell->marks |= entry->kind == STEPTRACE_UPDATE    ? ST_CELL_FINISHED
                   : entry->kind == STEPTRACE_FAILURE ? ST_CELL_FAILED
                   : entry->kind == STEPTRACE_GAP     ? ST_CELL_GAP
                                                      : 0;
}

static void add_entry(scan *self, const st_log *log, const st_entry *entry)
{
    st_curves *curves = self->curves;
    for (size_t i = 0; i < ST_VIEWS; i++)
        add_to_view(&curves->views[i], self, log, entry);
    if (entry->kind == STEPTRACE_UPDATE)
        self->step_began = entry->time;
    if (entry->kind == STEPTRACE_LAUNCH || entry->kind == STEPTRACE_SETTINGS)
        st_copy_without_data(&curves->profiles[self->position], log, entry);
    if (entry->kind == STEPTRACE_GRADIENTS && !curves->norm_source)
        curves->norm_source = st_format("%s", st_log_text(log, entry->name));
    if (self->is_focused && st_entry_is_event(entry) &&
        (curves->event_step < 0 ||
         llabs(entry->step - self->focus.step) < llabs(curves->event_step - self->focus.step)))
        curves->event_step = entry->step;
}

static bool scan_rank(scan *self, st_trace *trace, st_progress *progress, st_error *error)
{
    const st_rank *rank = &trace->ranks.items[self->position];
    self->is_focused = rank->number == self->focus.rank;
    for (size_t i = 0; i < rank->segments.count; i++) {
        st_log segment = {0};
        if (!st_segment_read(&trace->store, rank, rank->segments.items[i], &segment, error)) {
            st_log_free(&segment);
            if (!st_trace_bear(trace, (st_damage){0}, error))
                return false;
        }
        ST_EACH_ENTRY (entry, &segment)
            add_entry(self, &segment, entry);
        st_log_free(&segment);
        st_progress_update(progress, (double)self->position + (double)(i + 1) / (double)rank->segments.count);
    }
    return true;
}

st_focus st_focus_of(const st_verdict *verdict, const st_outcome *outcome)
{
    const st_symptom *symptom = &verdict->symptom;
    const st_finding *first = verdict->findings.count ? verdict->findings.items : NULL;
    st_focus focus = {.rank = outcome->first ? outcome->first->rank : 0};
    int64_t anomaly = INT64_MAX;
    for (size_t i = 0; i < outcome->ranks.count; i++) {
        const st_rank_outcome *rank = &outcome->ranks.items[i];
        int64_t began = rank->steps + (!rank->has_left || (symptom->kind && symptom->step == rank->steps));
        focus.steps = began > focus.steps ? began : focus.steps;
        anomaly = st_first_anomaly(rank) < anomaly ? st_first_anomaly(rank) : anomaly;
    }
    int64_t seen = symptom->kind ? symptom->step : focus.steps - (focus.steps > 0);
    focus.step = first ? first->step : anomaly < seen ? anomaly : seen;
    focus.rank = first && first->rank >= 0 ? first->rank : symptom->kind ? symptom->rank : focus.rank;
    return focus;
}

bool st_curves_read(st_curves *curves, st_trace *trace, st_focus focus, st_error *error)
{
    size_t ranks = trace->ranks.count;
    *curves = (st_curves){.profiles = st_allocate(ranks, sizeof(st_log)), .ranks = ranks, .event_step = -1};
    curves->views[ST_WHOLE_RUN] = make_view(0, focus.steps > 0 ? focus.steps : 1, ranks);
    if (focus.steps > MOST_BINS) {
        int64_t first = focus.step > STEPS_BEFORE_FOCUS ? focus.step - STEPS_BEFORE_FOCUS : 0;
        int64_t latest = focus.steps - STEPS_IN_CLOSE_UP;
        curves->views[ST_CLOSE_UP] = make_view(first < latest ? first : latest, STEPS_IN_CLOSE_UP, ranks);
    }
    st_progress progress;
    st_progress_begin(&progress, (double)ranks, "reading the losses of %s", trace->store.shown);
    bool read = true;
    for (size_t i = 0; read && i < ranks; i++)
        read = scan_rank(&(scan){.curves = curves, .focus = focus, .position = i}, trace, &progress, error);
    st_progress_end(&progress);
    return read;
}

void st_curves_free(st_curves *curves)
{
    for (size_t i = 0; i < ST_VIEWS; i++) {
        free(curves->views[i].curve.columns);
        free(curves->views[i].cells);
    }
    for (size_t i = 0; i < curves->ranks; i++)
        st_log_free(&curves->profiles[i]);
    free(curves->profiles);
    free(curves->norm_source);
}

static void write_curve(st_log *log, const st_curve *curve, const char *name)
{
    size_t size = (size_t)curve->bins.count * sizeof *curve->columns;
    st_value columns = {.summary.digest = st_digest_bytes(curve->columns, size),
                        .name = st_log_intern(log, "columns"),
                        .dtype = st_log_intern(log, "float64"),
                        .item = -1,
                        .role = STEPTRACE_NOTE,
                        .flags = STEPTRACE_STORE,
                        .item_size = sizeof(double),
                        .dimensions = 2};
    st_log_add_entry(log,
                     (st_entry){.kind = ST_VERDICT_ENTRY, .parent = -1, .name = st_log_intern(log, name)});
    st_log_add_number(log, STEPTRACE_SETTING, "first", curve->bins.first);
    st_log_add_number(log, STEPTRACE_SETTING, "width", curve->bins.width);
    st_log_add_value(log, columns, (int64_t[]){curve->bins.count, DOUBLES_IN_COLUMN, DOUBLES_IN_COLUMN, 1});
    st_log_add_bytes(log, columns.summary.digest, curve->columns, size);
}

bool st_likeness_read(st_log *likeness, st_trace *good, st_focus focus, st_error *error)
{
    st_curves curves;
    bool read = st_curves_read(&curves, good, focus, error);
    for (size_t i = 0; read && i < ST_VIEWS; i++)
        if (curves.views[i].curve.bins.count)
            write_curve(likeness, &curves.views[i].curve, view_names[i]);
    if (read && curves.ranks)
        ST_EACH_ENTRY (entry, curves.profiles)
            st_copy_without_data(likeness, curves.profiles, entry);
    st_need(!likeness->exhausted);
    st_curves_free(&curves);
    return read;
}

st_curve st_likeness_curve(const st_log *likeness, size_t view)
{
    ST_EACH_ENTRY (entry, likeness) {
        const st_value *value = st_value_find(likeness, entry, STEPTRACE_NOTE, "columns");
        if (!value || strcmp(st_log_text(likeness, entry->name), view_names[view]) != 0)
            continue;
        st_curve curve = {{st_value_integer(likeness, entry, STEPTRACE_SETTING, "first", 0),
                           st_value_integer(likeness, entry, STEPTRACE_SETTING, "width", 1), 0},
                          (st_column *)st_value_bytes(likeness, value)};
        if (curve.columns)
            curve.bins.count =
                (int64_t)(st_log_blob(likeness, value->summary.digest)->size / sizeof(st_column));
        return curve;
    }
    return (st_curve){0};
}
