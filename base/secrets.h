/* The secrets in this process's environment, and text without them. Where a secret stood, stored text has
 * [hidden:NAME], or [hidden:NAME#N] for a part or another spelling of that variable's value. */
#ifndef ST_SECRETS_H
#define ST_SECRETS_H

#include "base/log.h"

#define ST_HIDDEN "[hidden:"

/* Notes the secrets among the variables that are set now, or were when the process began. It is cheap to
 * repeat. One thread at a time may learn, while any may conceal. */
void st_secrets_learn(void);

/* The same for each NAME=value in a command's word, as env and shells take them. */
void st_secrets_learn_assignments(const char *word);

bool st_holds_secret(const char *text, size_t size);

/* A copy that ends with NUL, or NULL when memory runs out. */
char *st_conceal(const char *text, size_t size);

/* As st_log_intern and st_log_add_text. */
st_string st_log_intern_concealed(st_log *log, const char *text);
void st_log_add_concealed(st_log *log, uint16_t role, const char *name, const char *text);

/* For the command alone. Both free the text and return another. What is not set here stays hidden. */
char *st_concealed(char *text);
char *st_revealed(char *text);

#endif
