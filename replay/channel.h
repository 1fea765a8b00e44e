/* Messages, files and logs between the command and one node. Every wait ends when a signal is held back. */
#ifndef ST_CHANNEL_H
#define ST_CHANNEL_H

#include "replay/wire.h"

typedef struct {
    int socket;
    const char *peer; /* for messages */
} st_channel;

bool st_send(const st_channel *channel, st_message_type type, const void *bytes, size_t size,
             st_error *error);

/* Fails on any other type or size, and with the peer's own error if it sent one. */
bool st_receive(const st_channel *channel, st_message_type type, void *bytes, size_t size, st_error *error);

/* Waits for the next message and leaves it unread. 0 if none will come. */
st_message_type st_peek(const st_channel *channel);

/* Whether a message or the end has arrived. */
bool st_has_news(const st_channel *channel);

/* Sends at most the last `most` bytes. A file that does not exist is sent as such, and then not made. */
bool st_send_file(const st_channel *channel, const char *path, uint64_t most, st_error *error);
/* Appends to the file. */
bool st_receive_file(const st_channel *channel, const char *path, st_error *error);

/* Bytes that the log has in other files are sent unless the node finds the same there. It keeps them at
 * `path`, which must last as long as the log is used. */
bool st_send_log(const st_channel *channel, const st_log *log, st_error *error);
bool st_receive_log(const st_channel *channel, st_log *log, const char *path, st_error *error);

#endif
