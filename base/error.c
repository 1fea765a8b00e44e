#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void st_error_set(st_error *error, const char *format, ...)
{
    st_error next = {.damage = error->damage, .is_out_of_reach = error->is_out_of_reach};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(next.text, sizeof next.text, format, arguments);
    va_end(arguments);
    *error = next;
}
