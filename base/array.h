/* Growable arrays. A zeroed one is empty, and free(array.items) releases it. */
#ifndef ST_ARRAY_H
#define ST_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

#define ST_ARRAY(type) \
    struct { \
        __typeof__(type) *items; \
        size_t count, capacity; \
    }

#define ST_COUNT(array) (sizeof(array) / sizeof(__typeof__(*(array))))

bool st_array_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

/* Both are false when memory runs out, and then leave the array as it was. */
#define ST_RESERVE(array, more) \
    st_array_grow(&(array).items, &(array).capacity, (array).count + (more), \
                  sizeof(__typeof__(*(array).items)))
#define ST_PUSH(array, item) (ST_RESERVE(array, 1) && ((array).items[(array).count++] = (item), true))

/* For the command alone, never inside a job: these end the process when memory runs out. */
void st_need(bool allocated);
void *st_allocate(size_t count, size_t item_size);
char *st_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define ST_ADD(array, item) st_need(ST_PUSH(array, item))

/* For the command alone: states what its callers guarantee, whatever the input. */
#define ST_GIVEN(claim) ((claim) ? (void)0 : __builtin_abort())

/* For qsort, in rising order. */
int st_compare_numbers(const void *a, const void *b); /* of int64_t */
int st_compare_doubles(const void *a, const void *b);

/* Owned strings. */
typedef ST_ARRAY(char *) st_strings;
void st_strings_free(st_strings *strings);
bool st_strings_contain(const st_strings *strings, const char *text);

/* For the command alone: lengthens an owned text, which may be NULL and then gets no separator. */
void st_join(char **text, const char *separator, const char *more);

#endif
