/* Text for files that get passed around. */
#ifndef ST_DISCREET_H
#define ST_DISCREET_H

#include <json.h>
#include <stdio.h>

/* A copy with control characters spelled out, apart from line ends, and with what looks like a secret left
 * out: a token, a URL with a login or a query, or a quoted value that is given a secret's name. */
char *st_discreet(const char *text);

/* Writes JSON with every string made so, and frees it. It can stand in a page's script element. */
void st_write_discreetly(FILE *to, json_object *object);

#endif
