/* The report as one HTML file. Its markup, styles and scripts are in html/, which is installed. */
#ifndef ST_PAGE_H
#define ST_PAGE_H

#include "report/story.h"

#include <stdio.h>

bool st_page_write(FILE *to, const st_story *story, st_error *error);

#endif
