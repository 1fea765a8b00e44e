/* The data that the page's scripts show, a function for each section. */
#ifndef ST_PAGE_PARTS_H
#define ST_PAGE_PARTS_H

#include "report/json.h"
#include "report/page.h"

json_object *st_page_views(const st_story *story);

/* Null unless ranks wait or disagree. */
json_object *st_page_standstill(const st_outcome *outcome);

/* A list of comparisons, each with the settings, source files and variables that differ. */
json_object *st_page_environment(const st_story *story);

json_object *st_page_chain(const st_story *story);
void st_page_write_events(FILE *to, const st_story *story);

#endif
