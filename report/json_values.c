#include "base/text.h"
#include "report/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SCHEMA = 1
};

json_object *st_json_text(const char *string)
{
    if (!string)
        return NULL;
    char *valid = st_format("%s", string);
    for (char *at = valid; *at;) {
        int32_t code;
        size_t size = st_next_character(at, &code);
        if (code < 0)
            *at = '?';
        at += size;
    }
    json_object *object = json_object_new_string(valid);
    free(valid);
    return object;
}

json_object *st_json_texts(const st_strings *strings)
{
    json_object *array = json_object_new_array();
    for (size_t i = 0; i < strings->count && strings->items[i]; i++)
        json_object_array_add(array, st_json_text(strings->items[i]));
    return array;
}

json_object *st_json_count(int64_t number)
{
    return number < 0 ? NULL : json_object_new_int64(number);
}

json_object *st_json_integers(const int64_t *numbers, size_t count)
{
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < count; i++)
        json_object_array_add(list, json_object_new_int64(numbers[i]));
    return list;
}

json_object *st_json_real(double number)
{
    char text[32];
    snprintf(text, sizeof text, "%.9g", number);
    return isfinite(number) ? json_object_new_double_s(number, text) : NULL;
}

json_object *st_json_extend(json_object *object, const st_json_member *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        json_object_object_add(object, members[i].key, members[i].value);
    return object;
}

/* JSON also lands in terminals and CI logs, and json-c escapes only what the format requires. */
static void print_escaped(const char *json)
{
    for (size_t size; *json; json += size) {
        int32_t code;
        size = st_next_character(json, &code);
        if (code < 0)
            putchar('?');
        else if ((code != '\n' && st_is_control(code)) || strncmp(json, "##[", 3) == 0)
            printf("\\u%04x", (unsigned)code);
        else
            fwrite_unlocked(json, 1, size, stdout);
    }
    putchar('\n');
}

void st_json_print(json_object *object)
{
    json_object *whole = ST_JSON({"schema", st_json_count(SCHEMA)});
    json_object_object_foreach(object, key, value)
    {
        json_object_object_add(whole, key, json_object_get(value));
    }
    st_status_line(NULL);
    print_escaped(json_object_to_json_string_ext(whole, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                            JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(whole);
    json_object_put(object);
}
