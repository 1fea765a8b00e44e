#include "replay/ticket.h"

#include "base/steps.h"

#include <stdlib.h>

/* KEY,PORT,ADDRESS,...,DIRECTORY with the directory in hexadecimal. */
char *st_ticket_format(const st_ticket *ticket)
{
    char *word = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&word, &size);
    st_need(text != NULL);
    fprintf(text, "%s,%u,", ticket->key, ticket->contact.port);
    for (size_t i = 0; i < ticket->contact.count; i++) {
        char host[INET6_ADDRSTRLEN];
        st_host_text(host, ticket->contact.hosts[i]);
        fprintf(text, "%s,", host);
    }
    for (const char *at = ticket->directory; *at; at++)
        fprintf(text, "%02x", (unsigned char)*at);
    st_need(fclose(text) == 0);
    return word;
}

static bool parse_directory(st_path directory, const char *text)
{
    size_t length = strlen(text);
    if (length % 2 || length / 2 >= PATH_MAX || strspn(text, "0123456789abcdef") != length)
        return false;
    for (size_t i = 0; i < length / 2; i++)
        directory[i] = (char)strtol((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

bool st_ticket_parse(st_ticket *ticket, const char *word)
{
    *ticket = (st_ticket){0};
    st_contact *contact = &ticket->contact;
    char *copy = st_format("%s", word);
    char *rest = copy;
    const char *key = strsep(&rest, ",");
    int64_t port = 0;
    bool valid = strlen(key) == ST_KEY_SIZE - 1 && rest && st_parse_count(strsep(&rest, ","), &port) &&
                 port <= UINT16_MAX;
    snprintf(ticket->key, sizeof ticket->key, "%s", key);
    contact->port = (uint32_t)port;
    while (valid && rest && strchr(rest, ','))
        valid = contact->count < ST_COUNT(contact->hosts) &&
                st_host_parse(&contact->hosts[contact->count++], strsep(&rest, ","));
    valid = valid && rest && parse_directory(ticket->directory, rest);
    free(copy);
    return valid;
}
