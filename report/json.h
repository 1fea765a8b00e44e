/* The parts of results as JSON, for each subcommand's file in this folder. schema/ describes them.
 *
 * Every function returns a new object, or NULL for JSON's null, and takes over the objects that it is given.
 */
#ifndef ST_REPORT_JSON_H
#define ST_REPORT_JSON_H

#include "report/report.h"

#include <json.h>

/* Bytes that are not UTF-8 become question marks. */
json_object *st_json_text(const char *string);
json_object *st_json_texts(const st_strings *strings);

/* Null where the number is negative. */
json_object *st_json_count(int64_t number);
json_object *st_json_integers(const int64_t *numbers, size_t count);

/* Nine digits of it, or null where it is not finite. */
json_object *st_json_real(double number);

typedef struct {
    const char *key;
    json_object *value;
} st_json_member;

/* Adds members to an object, and returns it. */
json_object *st_json_extend(json_object *object, const st_json_member *members, size_t count);

/* Prints an object's members after "schema", on standard output. */
void st_json_print(json_object *object);

/* These take members, as in ST_JSON({"step", st_json_count(14)}, {"op", st_json_text(name)}). */
#define ST_JSON_EXTEND(object, ...) \
    st_json_extend(object, (st_json_member[]){__VA_ARGS__}, \
                   sizeof((st_json_member[]){__VA_ARGS__}) / sizeof(st_json_member))
#define ST_JSON(...) ST_JSON_EXTEND(json_object_new_object(), __VA_ARGS__)
#define ST_JSON_PRINT(...) st_json_print(ST_JSON(__VA_ARGS__))

json_object *st_json_source(const st_source *place);
json_object *st_json_symptom(const st_symptom *seen);
json_object *st_json_finding(const st_finding *found);
json_object *st_json_event(const st_log *log, const st_entry *entry);
json_object *st_json_events(const st_log *log, int64_t step);

/* What `replay` and `bisect` print, without "schema". To say more:
 * st_json_print(ST_JSON_EXTEND(st_json_verdict(verdict), {"commit", st_json_text(commit)})). */
json_object *st_json_replay(int64_t step, const st_replay *replay, bool with_events);
json_object *st_json_verdict(const st_verdict *verdict);

#endif
