#include "base/array.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool st_array_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    void *memory;
    memcpy(&memory, items, sizeof memory);
    if (memory && needed <= *capacity)
        return true;
    size_t larger = needed > 2 * *capacity + 8 ? needed : 2 * *capacity + 8;
    memory = reallocarray(memory, larger, item_size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = larger;
    return true;
}

void st_need(bool allocated)
{
    if (allocated)
        return;
    fputs("steptrace: out of memory\n", stderr);
    exit(2);
}

void *st_allocate(size_t count, size_t item_size)
{
    void *memory = calloc(count ? count : 1, item_size);
    st_need(memory != NULL);
    return memory;
}

char *st_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    st_need(vasprintf(&text, format, arguments) >= 0);
    va_end(arguments);
    return text;
}

int st_compare_numbers(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

int st_compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void st_strings_free(st_strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (st_strings){0};
}

bool st_strings_contain(const st_strings *strings, const char *text)
{
    for (size_t i = 0; i < strings->count; i++)
        if (strcmp(strings->items[i], text) == 0)
            return true;
    return false;
}

void st_join(char **text, const char *separator, const char *more)
{
    char *longer = *text ? st_format("%s%s%s", *text, separator, more) : st_format("%s", more);
    free(*text);
    *text = longer;
}
