/* Following NaNs and infinities back through a replay's events to where they began. */
#ifndef ST_NON_FINITE_H
#define ST_NON_FINITE_H

#include "bisect/flow.h"
#include "bisect/history.h"
#include "bisect/verdict.h"

/* The first three are causes only where nothing else is. */
typedef enum {
    ST_CAUSE_NONE,
    ST_CAUSE_MASK,      /* infinities that were asked for */
    ST_CAUSE_UNWRITTEN, /* memory that nothing had written */
    ST_CAUSE_OPERATOR,
    ST_CAUSE_DATA,    /* it came in with a batch, or with a tensor that has held it from the start */
    ST_CAUSE_UNSEEN,  /* memory changed without an operator */
    ST_CAUSE_EARLIER, /* a named tensor held it before the replayed steps */
    ST_CAUSE_UNKNOWN, /* a tensor that the records do not hold did */
} st_cause_kind;

typedef struct {
    st_cause_kind kind;
    const st_entry *entry;        /* that wrote it, or else that first read it */
    const st_value *value;        /* that it wrote, or else the tensor's name if it has one */
    const struct st_taint *taint; /* of the rank whose entry that is */
} st_cause;

/* An event on any rank, whose taint has got as far as that. */
typedef struct {
    const struct st_taint *taint;
    const st_entry *entry;
} st_sender;

typedef ST_ARRAY(st_sender) st_senders;

typedef struct st_taint {
    st_flow flow;
    const st_history *history; /* up to the first replayed step */
    int64_t first_step;
    st_cause *causes; /* by value, for writes */
    size_t done;      /* the entries whose writes have their causes */
    st_cause on_host;
    /* Adds the events that sent what `entry` receives, if it does. May be NULL. */
    void (*find_senders)(void *context, const struct st_taint *taint, const st_entry *entry,
                         st_senders *senders);
    void *context;
} st_taint;

void st_taint_init(st_taint *taint, const st_log *log, const st_history *history, int64_t first_step);
void st_taint_advance(st_taint *taint, size_t end);
void st_taint_free(st_taint *taint);

st_cause st_taint_cause(const st_taint *taint, const st_value *value);

/* The cause of whatever non-finite number an exception was about, if any. `failed` may be NULL. */
st_cause st_taint_cause_of_failure(const st_taint *taint, const st_entry *failed);

/* Whether one of its scalar arguments is NaN. */
bool st_is_given_nan(const st_log *log, const st_entry *event);

st_finding st_describe_cause(const st_taint *taint, st_cause cause);

#endif
