/* A ticket: the one word with which a node finds the command that started it, and is let in. It needs no
 * quoting, since some launchers pass a command through a shell and some do not. */
#ifndef ST_TICKET_H
#define ST_TICKET_H

#include "replay/wire.h"

typedef struct {
    char key[ST_KEY_SIZE];
    st_contact contact;
    st_path directory; /* with a socket, for nodes on the command's machine but outside its network */
} st_ticket;

/* The caller frees the word. */
char *st_ticket_format(const st_ticket *ticket);
bool st_ticket_parse(st_ticket *ticket, const char *word);

#endif
