/* Frames: a log as bytes, for spools, snapshot slots and replay plans. A header with the size of
 * each table and a checksum is followed by the tables as they are in memory. */
#ifndef ST_FRAME_H
#define ST_FRAME_H

#include "base/log.h"

size_t st_frame_size(const st_log *log);

/* Writes at the file's position. False with errno set. */
bool st_frame_write(int file, const st_log *log);

/* Appends the entries of every frame from `offset` on. A last frame that is cut short is left out
 * without an error, because its writer may be running or may have been killed. */
bool st_frames_read(int file, uint64_t offset, st_log *log, st_error *error);

/* The same from the start, but blobs are left in the file, which they name by `path`. */
bool st_frames_locate(int file, const char *path, st_log *log, st_error *error);

/* A first frame without entries is a label, whose one string says whose file this is. False if it is another.
 */
bool st_frames_check_label(int file, const char *label, st_error *error);

#endif
