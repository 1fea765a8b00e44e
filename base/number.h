/* The number formats that tensors hold. */
#ifndef ST_NUMBER_H
#define ST_NUMBER_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    ST_OPAQUE, /* text, generator states and packed types: digested, never read as numbers */
    ST_U8,
    ST_I8,
    ST_U16,
    ST_I16,
    ST_U32,
    ST_I32,
    ST_U64,
    ST_I64,
    ST_E4M3FN,
    ST_E4M3FNUZ,
    ST_E5M2,
    ST_E5M2FNUZ,
    ST_E8M0,
    ST_F16,
    ST_BF16,
    ST_F32,
    ST_F64,
} st_number;

/* A complex type maps to the format of its parts. */
st_number st_number_of(const char *dtype);
size_t st_number_size(st_number number);
double st_number_read(st_number number, const void *at);

static inline bool st_number_is_float(st_number number)
{
    return number >= ST_E4M3FN;
}

static inline bool st_number_is_integer(st_number number)
{
    return number != ST_OPAQUE && !st_number_is_float(number);
}

#endif
