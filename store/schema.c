#include "store/schema.h"

typedef struct {
    const char *name;
    size_t offset;
    hid_t type;
} column;

#define COLUMN(row, member, type) \
    { \
#member, offsetof(row, member), H5T_NATIVE_##type \
    }
#define SUMMARY(name, member, type) \
    { \
        name, offsetof(st_value, summary.member), H5T_NATIVE_##type \
    }

static hid_t compound(size_t size, const column *columns, size_t count)
{
    hid_t type = H5Tcreate(H5T_COMPOUND, size);
    for (size_t i = 0; i < count; i++)
        H5Tinsert(type, columns[i].name, columns[i].offset, columns[i].type);
    return type;
}

static hid_t entry_type(void)
{
    const column columns[] = {
        COLUMN(st_entry, step, INT64),         COLUMN(st_entry, time, INT64),
        COLUMN(st_entry, stream, UINT64),      COLUMN(st_entry, kind, UINT32),
        COLUMN(st_entry, flags, UINT32),       COLUMN(st_entry, phase, UINT32),
        COLUMN(st_entry, micro_batch, INT32),  COLUMN(st_entry, ordinal, INT32),
        COLUMN(st_entry, parent, INT32),       COLUMN(st_entry, name, UINT32),
        COLUMN(st_entry, module, UINT32),      COLUMN(st_entry, file, UINT32),
        COLUMN(st_entry, code, UINT32),        COLUMN(st_entry, detail, UINT32),
        COLUMN(st_entry, error, UINT32),       COLUMN(st_entry, line, INT32),
        COLUMN(st_entry, first_value, UINT32), COLUMN(st_entry, value_count, UINT32),
        COLUMN(st_entry, reserved, UINT32),
    };
    return compound(sizeof(st_entry), columns, ST_COUNT(columns));
}

static hid_t value_type(void)
{
    const column columns[] = {
        SUMMARY("digest_high", digest.high, UINT64),
        SUMMARY("digest_low", digest.low, UINT64),
        SUMMARY("norm", norm, DOUBLE),
        SUMMARY("peak", peak, DOUBLE),
        SUMMARY("nans", nans, UINT64),
        SUMMARY("positive_infinities", positive_infinities, UINT64),
        SUMMARY("negative_infinities", negative_infinities, UINT64),
        SUMMARY("first_bad", first_bad, UINT64),
        COLUMN(st_value, sample, DOUBLE),
        COLUMN(st_value, storage, UINT64),
        COLUMN(st_value, offset, INT64),
        COLUMN(st_value, name, UINT32),
        COLUMN(st_value, dtype, UINT32),
        COLUMN(st_value, layout, UINT32),
        COLUMN(st_value, item, INT32),
        COLUMN(st_value, role, UINT16),
        COLUMN(st_value, flags, UINT16),
        COLUMN(st_value, item_size, UINT16),
        COLUMN(st_value, dimensions, UINT16),
    };
    return compound(sizeof(st_value), columns, ST_COUNT(columns));
}

static hid_t blob_type(void)
{
    const column columns[] = {
        {"digest_high", offsetof(st_blob, digest.high), H5T_NATIVE_UINT64},
        {"digest_low", offsetof(st_blob, digest.low), H5T_NATIVE_UINT64},
        COLUMN(st_blob, size, UINT64),
        COLUMN(st_blob, offset, UINT64),
        COLUMN(st_blob, file, UINT32),
        COLUMN(st_blob, reserved, UINT32),
    };
    return compound(sizeof(st_blob), columns, ST_COUNT(columns));
}

const st_schema *st_schema_get(void)
{
    static st_schema schema;
    if (schema.access)
        return &schema;
    H5dont_atexit(); /* its exit handler crashes after a close that failed */
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    H5PLset_loading_state(0);
    schema = (st_schema){entry_type(), value_type(), blob_type(), H5Pcreate(H5P_FILE_ACCESS)};
    /* This version checksums its metadata. Files are immutable, so they need no locks. */
    H5Pset_libver_bounds(schema.access, H5F_LIBVER_V110, H5F_LIBVER_V110);
    H5Pset_file_locking(schema.access, false, true);
    return &schema;
}
