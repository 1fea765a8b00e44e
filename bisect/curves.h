/* A run's losses, gradient norms and step times, in bins that keep the extremes. */
#ifndef ST_CURVES_H
#define ST_CURVES_H

#include "bisect/outcome.h"

/* Equal bins of steps. */
typedef struct {
    int64_t first, width, count;
} st_bins;

/* All doubles, since a log holds these as a tensor. */
typedef struct {
    double low, high, sum, count; /* of the finite numbers */
    double non_finite;
} st_tally_of_numbers;

typedef struct {
    st_tally_of_numbers loss, norm;
} st_column;

typedef struct {
    st_bins bins;
    st_column *columns; /* over all ranks */
} st_curve;

enum {
    ST_CELL_FINISHED = 1, /* a step of it did */
    ST_CELL_BAD_LOSS = 2,
    ST_CELL_BAD_NORM = 4,
    ST_CELL_FAILED = 8,
    ST_CELL_GAP = 16
};

/* The largest finite numbers of some ranks in a bin, or minus infinity. */
typedef struct {
    double loss, norm, seconds;
    unsigned marks;
} st_cell;

typedef struct {
    st_curve curve;
    size_t rows, ranks_per_row; /* ranks are positions in the trace's list */
    st_cell *cells;             /* row after row */
} st_view;

enum {
    ST_WHOLE_RUN,
    ST_CLOSE_UP, /* has no bins where the whole run has one for each step */
    ST_VIEWS
};

typedef struct {
    st_view views[ST_VIEWS];
    char *norm_source; /* the code that computed the norms, "" for steptrace itself, or NULL without any */
    st_log *profiles;  /* by rank: its launch and settings, with the bytes of the settings alone */
    size_t ranks;
    int64_t event_step; /* the nearest to the focus of which the focused rank has events stored, or -1 */
} st_curves;

typedef struct {
    int64_t steps;      /* that any rank began */
    int64_t step, rank; /* of most interest */
} st_focus;

st_focus st_focus_of(const st_verdict *verdict, const st_outcome *outcome);

/* Reads each record once. Free the result even if this fails. */
bool st_curves_read(st_curves *curves, st_trace *trace, st_focus focus, st_error *error);
void st_curves_free(st_curves *curves);

/* The norm over all the values of a STEPTRACE_GRADIENTS entry, or NaN if any is not finite. */
double st_gradient_norm(const st_log *log, const st_entry *gradients);

/* A loss of several elements counts by its norm. */
double st_loss_number(const st_log *log, const st_value *loss);

/* A likeness is what a report shows of the good run of two: its curves, and its lowest rank's profile.
 * `focus` is that of the bad run. */
bool st_likeness_read(st_log *likeness, st_trace *good, st_focus focus, st_error *error);

/* One view's curve, without bins if the likeness lacks it. The caller frees its columns. */
st_curve st_likeness_curve(const st_log *likeness, size_t view);

#endif
