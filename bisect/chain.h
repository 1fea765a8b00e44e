/* The way that data took from a finding's event towards the symptom. */
#ifndef ST_CHAIN_H
#define ST_CHAIN_H

#include "bisect/verdict.h"

typedef struct {
    const st_entry *entry;
    const st_value *value; /* that it handed on, or that shows the effect at a point; may be NULL */
} st_chain_link;

typedef ST_ARRAY(st_chain_link) st_chain;

/* One shortest way through the finding's evidence, from its own entry to the failing operator, or to the loss
 * or state that shows the effect. It is empty without such an entry. The caller frees the items. */
st_chain st_chain_find(const st_finding *finding, const st_symptom *symptom);

#endif
